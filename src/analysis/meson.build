library_sources += files(
  'live.c',
  'needs.c',
  'reuse/buffers.c',
  'reuse/fit.c',
  'reuse/hazards.c',
  'reuse/hoist.c',
  'reuse/profit.c',
  'reuse/refusal.c',
  'sides.c',
  'sites.c',
  'storage.c',
  'storage_place.c',
)
