test_sources += files('python.c', 'writer.c')
