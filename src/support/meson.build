library_sources += files('arena.c', 'buf.c', 'diag.c', 'file.c', 'hash.c', 'linediff.c', 'map.c', 'options.c', 'str.c', 'units.c', 'vec.c')
