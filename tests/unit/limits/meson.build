test_sources += files('cost.c', 'flow.c', 'memory.c', 'profile.c')
test_deps += dependency('igraph', include_type: 'system')
