library_sources += files(
  'lower.c',
  'lowering.c',
  'moved.c',
  'rewrite.c',
  'unwrap.c',
)
