library_sources += files(
  'builder.c',
  'lower.c',
  'lowering.c',
  'unwrap.c',
  'walk.c',
)
