library_sources += files(
  'device.c',
  'flops.c',
  'fusion.c',
  'inductor.c',
  'peak.c',
  'timeline.c',
)
