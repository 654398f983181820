library_sources += files('limits.c')
