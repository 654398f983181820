test_sources += files('lower.c', 'remarks.c')
