test_sources += files('cost.c', 'flow.c', 'limits.c', 'memory.c', 'profile.c')
test_deps += dependency('igraph', include_type: 'system')
