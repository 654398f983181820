library_sources += files('emit.c', 'json.c', 'json_value.c', 'report.c')
