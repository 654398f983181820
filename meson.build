project(
  'graphopt',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'buildtype=release'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGRAPHOPT_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wvla',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wno-missing-field-initializers',
    '-fno-sanitize-recover=undefined',
  ),
  language: 'c',
)

includes = include_directories('.', 'src', 'include')
library_deps = [
  dependency('libcjson'),
  dependency('zlib'),
  dependency('minizip'),
  dependency('libxxhash').partial_dependency(compile_args: true),
  cc.find_library('m', required: false),
]
graphviz_deps = [
  dependency('libcgraph', required: get_option('draw')),
  dependency('libgvc', required: get_option('draw')),
]

# Each folder adds its files to one of these.
library_sources = []
draw_sources = []
command_sources = []
subdir('src')
subdir('passes')
subdir('tools/graphopt')

core = static_library(
  'core',
  library_sources,
  include_directories: includes,
  dependencies: library_deps,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
core_dep = declare_dependency(
  link_whole: core,
  include_directories: includes,
  dependencies: library_deps,
)

libgraphopt = shared_library('graphopt', dependencies: core_dep, install: true)

commands = static_library(
  'commands',
  command_sources + draw_sources,
  c_args: graphviz_deps[1].found() ? ['-DGRAPHOPT_DRAW'] : [],
  include_directories: includes,
  dependencies: library_deps + graphviz_deps,
)
commands_dep = declare_dependency(link_whole: commands, dependencies: [core_dep] + graphviz_deps)

graphopt = executable('graphopt', 'tools/graphopt/main.c', 'tools/graphopt/reproducer.c', dependencies: commands_dep, install: true)

criterion = dependency('criterion', required: get_option('tests'))
if criterion.found()
  subdir('tests')
endif
