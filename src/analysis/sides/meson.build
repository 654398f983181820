library_sources += files('sides.c')
