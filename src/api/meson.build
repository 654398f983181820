library_sources += files('graph.c', 'module.c', 'pass.c')
