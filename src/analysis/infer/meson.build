library_sources += files('infer.c')
