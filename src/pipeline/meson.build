library_sources += files('choose.c', 'parse.c', 'run.c', 'trace.c')
