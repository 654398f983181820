library_sources += files('bounds.c', 'layout.c', 'live.c', 'storage.c', 'storage_groups.c', 'view.c')
