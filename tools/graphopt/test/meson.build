command_sources += files(
  'case.c',
  'create.c',
  'judge.c',
  'patterns.c',
  'results.c',
  'suite.c',
  'test.c',
)
