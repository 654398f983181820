library_sources += files()
