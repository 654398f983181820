library_sources += files('cursor.c', 'module.c', 'node.c', 'tables.c', 'values.c')
