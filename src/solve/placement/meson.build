library_sources += files('placement.c', 'skyline.c', 'stacking.c')
