harness = static_library('harness', 'unit/harness.c', dependencies: [core_headers, criterion])

# One executable for each folder of unit/.
areas = {
  'commands': ['graphs.c', 'patterns.c'],
  'core': ['api.c', 'dims.c', 'findings.c', 'json.c', 'ops.c', 'storage.c', 'support.c', '../../fuzz/targets.c'],
  'cuda': ['placement.c', 'stubs.c'],
  'draw': ['fold.c', 'pictures.c', 'support.c'],
  'equiv': ['bounds.c', 'chunks.c', 'contents.c', 'marks.c'],
  'fx': ['python.c', 'writer.c'],
  'kernels': ['test_ttir.c'],
  'limits': ['cost.c', 'flow.c', 'limits.c', 'memory.c', 'profile.c'],
  'partition': ['explain.c', 'partition.c', 'random.c', 'sides.c'],
  'read': ['forms.c', 'infer.c', 'pasted.c', 'support.c', 'syntax.c'],
  'rewrite': ['builder.c', 'lower.c', 'remarks.c'],
}
test_deps = [commands_dep, criterion, dependency('threads'), dependency('igraph', include_type: 'system')]
foreach area, names : areas
  if area == 'draw' and not can_draw
    continue
  endif
  sources = []
  foreach name : names
    sources += 'unit' / area / name
  endforeach
  test(
    area,
    executable('test-' + area, sources, link_with: harness, dependencies: test_deps),
    workdir: meson.project_source_root(),
    timeout: 300,
  )
endforeach
