library_sources += files('noops.c', 'remove_clones.c')
