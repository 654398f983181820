library_sources += files(
  'cuts.c',
  'emit.c',
  'frontier.c',
  'limits.c',
  'moves.c',
  'network.c',
  'profile.c',
  'report.c',
  'schedule.c',
  'search.c',
  'tasks.c',
  'trial.c',
)
