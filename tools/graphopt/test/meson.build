command_sources += files()
