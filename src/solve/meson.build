library_sources += files(
  'flow.c',
  'placement.c',
  'skyline.c',
  'stacking.c',
)
