library_sources += files('class.c', 'file.c', 'kernels.c', 'python.c', 'statement.c', 'symbols.c')
