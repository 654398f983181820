fs = import('fs')
library_sources += files('table.c')
foreach row : fs.read('table.def').split('\n')
  source = row.replace('PASS(', '').replace(')', '.c')
  if row.startswith('PASS(') and fs.is_file(source)
    library_sources += files(source)
  endif
endforeach

# The passes that need several files.
library_sources += files(
  'chunk/build.c',
  'chunk/chunk.c',
  'chunk/placement.c',
  'chunk/region.c',
  'chunk/steps.c',
  'invalid/check_invalid.c',
  'invalid/find.c',
  'invalid/history.c',
  'invalid/repair_invalid.c',
  'invalid/report.c',
  'narrow_writes/build.c',
  'narrow_writes/narrow_writes.c',
  'narrow_writes/duplicates.c',
  'partition/account.c',
  'partition/build.c',
  'partition/collectives.c',
  'partition/conflict.c',
  'partition/cut.c',
  'partition/demands.c',
  'partition/limits/chunks.c',
  'partition/limits/cuts.c',
  'partition/limits/emit.c',
  'partition/limits/frontier.c',
  'partition/limits/limits.c',
  'partition/limits/moves.c',
  'partition/limits/offloading.c',
  'partition/limits/profile.c',
  'partition/limits/reorder.c',
  'partition/limits/report.c',
  'partition/limits/schedule.c',
  'partition/limits/search.c',
  'partition/limits/segments.c',
  'partition/limits/sweep.c',
  'partition/limits/tasks.c',
  'partition/limits/trial.c',
  'partition/offload.c',
  'partition/ordering.c',
  'partition/partition.c',
  'partition/plan.c',
  'partition/problem.c',
  'partition/regions.c',
  'partition/remarks.c',
  'partition/safety.c',
  'partition/snapshot.c',
  'partition/speed.c',
  'reinplace/reinplace.c',
  'reinplace/writes.c',
  'remove_clones/keep.c',
  'remove_clones/noops.c',
  'remove_clones/remove_clones.c',
)
