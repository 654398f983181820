library_sources += files('compare.c', 'editor.c', 'graph.c', 'module.c', 'pass.c', 'step.c', 'value.c')
