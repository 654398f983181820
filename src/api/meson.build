library_sources += files('module.c', 'pending.c')
