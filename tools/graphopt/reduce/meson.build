command_sources += files('cut.c', 'failure.c', 'reduce.c', 'script.c')
