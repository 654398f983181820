library_sources += files('build.c', 'narrow_writes.c', 'outcomes.c')
