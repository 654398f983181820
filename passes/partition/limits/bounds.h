// Lower bounds on recomputation, in the objective's unit: FLOPs or seconds. At any price, a plan's
// bytes plus price times its cost is at least the minimum cut.
#pragma once

#include "passes/partition/limits/tasks.h"

// For every plan that saves at most `bytes`.
double saved_lower_bound(Arena *arena, const Tasks *tasks, int64_t bytes);
// For every plan that holds at most `bytes` while task `when` runs, which must be a required one.
double peak_lower_bound(Arena *arena, const Tasks *tasks, TaskId when, int64_t bytes);
