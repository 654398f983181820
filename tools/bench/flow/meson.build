igraph = dependency('igraph', include_type: 'system', required: false)
if igraph.found()
  executable('bench-flow', 'flow.c', dependencies: [core_dep, igraph], build_by_default: false)
endif
