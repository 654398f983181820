# What `meson install` gives beside the command and the shared library.
root = meson.project_source_root()
data = get_option('datadir')

# The static library is one object in which all but the API is local, so that our internal names
# cannot clash with the host's.
merged = custom_target(
  input: core,
  output: 'merged.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'],
)
sealed = custom_target(
  input: merged,
  output: 'graphopt.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
)
static_library('graphopt', sealed, link_language: 'c', install: true)

install_headers(root / 'include/graphopt/graphopt.h', root / 'include/graphopt/pass.h', root / 'include/graphopt/step.h', subdir: 'graphopt')
import('pkgconfig').generate(
  name: 'graphopt',
  description: 'Optimize, check and partition PyTorch graphs',
  libraries: ['-L${libdir}', '-lgraphopt'],
  libraries_private: '-lm',
  requires_private: ['libcjson', 'minizip', 'zlib'],
)
install_data(root / 'schema/graph.schema.json', install_dir: data / 'graphopt')
install_subdir(root / 'docs', install_dir: data / 'doc/graphopt', strip_directory: true)

describe = executable('describe', 'describe.c', dependencies: commands_dep)
foreach text : [
  ['man', 'graphopt.1', get_option('mandir') / 'man1'],
  ['bash', 'graphopt', data / 'bash-completion/completions'],
  ['zsh', '_graphopt', data / 'zsh/site-functions'],
  ['fish', 'graphopt.fish', data / 'fish/vendor_completions.d'],
]
  custom_target(
    'describe-' + text[0],
    output: text[1],
    command: [describe, text[0]],
    capture: true,
    install: true,
    install_dir: text[2],
  )
endforeach
