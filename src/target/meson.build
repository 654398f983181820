library_sources += files(
  'bodies.c',
  'device.c',
  'flops.c',
  'fusion.c',
  'inductor.c',
  'peak.c',
  'timeline.c',
)
