library_sources += files(
  'account.c',
  'build.c',
  'conflict.c',
  'cut.c',
  'demands.c',
  'ordering.c',
  'partition.c',
  'plan.c',
  'problem.c',
  'remarks.c',
  'snapshot.c',
  'speed.c',
)
