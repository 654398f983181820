command_sources += files('explain.c', 'halves.c', 'node.c')
