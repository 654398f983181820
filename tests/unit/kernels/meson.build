test_sources += files('test_ttir.c')
