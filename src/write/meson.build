# The fixed parts of generated C and Python are kept as source files, and become string literals.
runtime_parts = {
  'cuda': ['types.h', 'core.c', 'sizes.c', 'callbacks.c', 'kernels.c', 'moves.c', 'constants.c', 'move.ptx',
           'libraries.c', 'cublas.c', 'cudnn.c'],
  'fx': ['chunked.py', 'constants.py', 'kernels.py', 'missing.py', 'seeds.py'],
}
runtime_text = configuration_data()
foreach format, parts : runtime_parts
  foreach part : parts
    text = import('fs').read(format / 'runtime' / part + '.in')
    if part == 'chunked.py' # the bridge runs the same loop
      text = import('fs').read('../../tools/python/graphopt/fx/chunked.py') + '\n\n' + text
    endif
    runtime_text.set(
      'RUNTIME_' + part.underscorify().to_upper(),
      '"' + text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
    )
  endforeach
endforeach
configure_file(output: 'runtime_text.h', configuration: runtime_text)

library_sources += files(
  'cuda/body.c',
  'cuda/callbacks.c',
  'cuda/data.c',
  'cuda/emit.c',
  'cuda/expressions.c',
  'cuda/header.c',
  'cuda/interface.c',
  'cuda/kernels.c',
  'cuda/launchers.c',
  'cuda/libraries.c',
  'cuda/source.c',
  'cuda/steps.c',
  'cuda/tensors.c',
  'cuda/text.c',
  'cuda/workspace.c',
  'diff.c',
  'emit.c',
  'fx/allowed.c',
  'fx/class.c',
  'fx/file.c',
  'fx/kernels.c',
  'fx/python.c',
  'fx/statement.c',
  'fx/symbols.c',
  'json.c',
  'json_value.c',
  'report.c',
  'unchanged.c',
)
