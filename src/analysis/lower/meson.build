library_sources += files('build.c', 'lower.c', 'moved.c', 'needs.c', 'sites.c', 'wrappers.c')
