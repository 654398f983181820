library_sources += files(
  'flow.c',
  'placement.c',
  'share.c',
  'skyline.c',
  'stacking.c',
)
