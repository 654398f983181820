library_sources += files('class.c', 'file.c', 'python.c', 'statement.c', 'symbols.c')
