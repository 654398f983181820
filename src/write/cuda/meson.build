# The fixed parts of the stubs are kept as source files, and become string literals here.
cuda_runtime = configuration_data()
foreach part : ['types.h', 'core.c', 'sizes.c', 'callbacks.c', 'kernels.c', 'moves.c', 'constants.c', 'move.ptx']
  text = import('fs').read('runtime' / part + '.in')
  cuda_runtime.set(
    'RUNTIME_' + part.underscorify().to_upper(),
    '"' + text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
  )
endforeach
configure_file(output: 'runtime_text.h', configuration: cuda_runtime)

library_sources += files(
  'body.c',
  'callbacks.c',
  'data.c',
  'emit.c',
  'expressions.c',
  'header.c',
  'interface.c',
  'kernels.c',
  'launchers.c',
  'source.c',
  'steps.c',
  'tensors.c',
  'text.c',
  'workspace.c',
)
