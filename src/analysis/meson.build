library_sources += files('bounds.c', 'layout.c', 'live.c', 'storage.c', 'view.c')
