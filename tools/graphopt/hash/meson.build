command_sources += files('hash.c')
