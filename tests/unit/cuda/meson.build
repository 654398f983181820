test_sources += files('placement.c', 'stubs.c')
