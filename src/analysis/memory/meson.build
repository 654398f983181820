library_sources += files('fusion.c', 'inductor.c', 'peak.c', 'timeline.c')
