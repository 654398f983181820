library_sources += files(
  'live.c',
  'needs.c',
  'sides.c',
  'sites.c',
  'storage.c',
  'storage_groups.c',
)
