library_sources += files(
  'lower.c',
  'lowering.c',
  'moved.c',
  'unwrap.c',
)
