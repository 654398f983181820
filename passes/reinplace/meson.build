library_sources += files(
  'buffers.c',
  'fit.c',
  'hazards.c',
  'hoist.c',
  'refusal.c',
  'reinplace.c',
  'tenant.c',
  'worth.c',
)
