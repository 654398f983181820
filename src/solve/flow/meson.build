library_sources += files('flow.c')
