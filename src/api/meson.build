library_sources += files('editor.c', 'graph.c', 'module.c', 'pass.c', 'value.c')
