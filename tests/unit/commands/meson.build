test_sources += files('graphs.c', 'patterns.c')
