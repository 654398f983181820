test_sources += files('bounds.c', 'contents.c', 'marks.c')
