library_sources += files('check_invalid.c', 'find.c', 'past.c', 'repair_invalid.c', 'report.c')
