library_sources += files(
  'access.c',
  'launch.c',
  'ops.c',
  'parse.c',
  'stated.c',
)
