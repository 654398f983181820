harness = static_library('harness', 'unit/harness.c', dependencies: [core_headers, criterion])

# One executable per folder. Its meson.build adds to test_sources, and to test_deps if it needs more.
foreach area : ['core', 'read', 'fx', 'rewrite', 'equiv', 'commands', 'partition', 'limits', 'kernels', 'cuda', 'draw']
  test_sources = []
  test_deps = [commands_dep, criterion]
  subdir('unit' / area)
  if test_sources.length() > 0
    test(
      area,
      executable('test-' + area, test_sources, link_with: harness, dependencies: test_deps),
      workdir: meson.project_source_root(),
      timeout: 300,
    )
  endif
endforeach
