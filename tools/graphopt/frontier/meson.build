command_sources += files('frontier.c')
