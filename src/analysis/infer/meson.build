library_sources += files(
  'assume.c',
  'factory.c',
  'indexing.c',
  'infer.c',
  'network.c',
  'pointwise.c',
  'reduction.c',
  'scalar.c',
  'site.c',
  'strides.c',
  'view.c',
  'wrapper.c',
)
