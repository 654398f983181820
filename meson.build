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

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

includes = include_directories('.', 'src', 'include')
# All that is missing is named at once, since pip shows little else of a failed build.
packages = {'libcjson': 'libcjson-dev', 'zlib': 'zlib1g-dev', 'minizip': 'libminizip-dev', 'libxxhash': 'libxxhash-dev'}
library_deps = [dependency('dl'), cc.find_library('m', required: false)]
missing = []
foreach name, package : packages
  found = dependency(name, required: false)
  missing += found.found() ? [] : [package]
  library_deps += name == 'libxxhash' ? found.partial_dependency(compile_args: true) : found
endforeach
if missing.length() > 0
  error(
    'Building graphopt needs libraries that pkg-config does not find. On Debian or Ubuntu, run\n\n'
    + '    apt-get install pkg-config ' + ' '.join(missing) + '\n\n'
    + 'and add libgraphviz-dev for pictures. With no root, install a wheel that scripts/wheel made elsewhere.',
  )
endif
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

core_headers = core_dep.partial_dependency(includes: true, compile_args: true)

# Only the command draws: Graphviz may call exit, so the library never loads it.
can_draw = graphviz_deps[0].found() and graphviz_deps[1].found()
# A wheel holds the library, its headers and the command inside the Python package.
wheel = get_option('wheel')
draw_args = can_draw ? ['-DGRAPHOPT_DRAW'] : []
if wheel and can_draw # its Graphviz cannot look for plugins on the user's machine
  plugins = graphviz_deps[1].get_variable('libdir') / 'graphviz'
  draw_args += '-DGRAPHOPT_LINKED_PLUGINS'
  graphviz_deps += declare_dependency(
    link_args: ['-L' + plugins, '-Wl,-rpath,' + plugins, '-lgvplugin_core', '-lgvplugin_dot_layout'],
  )
endif
commands = static_library(
  'commands',
  command_sources + (can_draw ? draw_sources : []),
  c_args: draw_args,
  dependencies: [core_headers] + graphviz_deps,
)
commands_dep = declare_dependency(link_whole: commands, dependencies: [core_dep] + graphviz_deps)

package_dir = wheel ? import('python').find_installation(pure: false).get_install_dir() / 'graphopt' : ''

libgraphopt = shared_library(
  'graphopt',
  dependencies: core_dep,
  install: true,
  kwargs: wheel ? {'install_dir': package_dir} : {'version': meson.project_version()},
)
graphopt = executable(
  'graphopt',
  'tools/graphopt/heap.c',
  'tools/graphopt/main.c',
  'tools/graphopt/reproducer.c',
  dependencies: commands_dep,
  export_dynamic: true, # plugins call the public API in the command itself
  install: true,
  install_dir: wheel ? package_dir / 'bin' : get_option('bindir'),
)

if get_option('fuzz')
  subdir('tests/fuzz')
  subdir_done()
endif

if wheel
  caches = run_command('find', 'tools/python/graphopt', '-name', '__pycache__', '-printf', '%P ', check: true)
  install_subdir(
    'tools/python/graphopt',
    install_dir: package_dir,
    strip_directory: true,
    exclude_directories: caches.stdout().split(),
  )
  install_subdir('include', install_dir: package_dir)
  subdir_done()
endif

subdir('tools/install')
subdir('tools/bench/flow')
subdir('tools/ops')

criterion = dependency('criterion', required: get_option('tests'))
if criterion.found()
  subdir('tests')
endif
