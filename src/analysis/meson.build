library_sources += files('layout.c', 'live.c', 'storage.c', 'view.c')
