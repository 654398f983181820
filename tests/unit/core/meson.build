test_sources += files('api.c', 'dims.c', 'findings.c', 'json.c', 'ops.c', 'storage.c', 'support.c', '../../fuzz/targets.c')
test_deps += dependency('threads')
