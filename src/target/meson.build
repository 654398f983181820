library_sources += files(
  'bodies.c',
  'chunk_memory.c',
  'device.c',
  'flops.c',
  'fusion.c',
  'inductor.c',
  'peak.c',
  'timeline.c',
)
