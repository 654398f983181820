# The helpers that a file may need are kept as Python source, and become string literals here.
fx_runtime = configuration_data()
foreach part : ['constants', 'kernels', 'missing', 'seeds']
  text = import('fs').read('runtime' / part + '.py.in')
  fx_runtime.set(
    'RUNTIME_' + part.to_upper() + '_PY',
    '"' + text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
  )
endforeach
configure_file(output: 'runtime_text.h', configuration: fx_runtime)

library_sources += files(
  'allowed.c',
  'class.c',
  'file.c',
  'kernels.c',
  'python.c',
  'statement.c',
  'symbols.c',
)
