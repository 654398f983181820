library_sources += files('inductor.c', 'peak.c', 'timeline.c')
