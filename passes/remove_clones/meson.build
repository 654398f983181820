library_sources += files('keep.c', 'noops.c', 'remove_clones.c')
