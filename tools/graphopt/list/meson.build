command_sources += files('list.c')
