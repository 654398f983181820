command_sources += files('equiv.c', 'notes.c')
