test_sources += files('flow.c')
test_deps += dependency('igraph', include_type: 'system')
