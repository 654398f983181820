library_sources += files('identity.c')
