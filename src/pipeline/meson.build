library_sources += files('parse.c', 'run.c', 'trace.c')
