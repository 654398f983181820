command_sources += files('equiv.c')
