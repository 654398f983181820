library_sources += files('diff.c', 'labels.c')
