// The trade-off of peak memory against recomputation. The search does not know the limit, and its
// effort is counted in operations, not seconds: every limit on every machine sees the same points.
#pragma once

#include "passes/partition/limits/cuts.h"
#include "passes/partition/limits/schedule.h"

typedef struct Point {
    Runs reruns;
    TaskId peak_slot;
    Estimate estimate;
} Point;

typedef VEC(Point) Points;

// Schedules whose peak is below `ceiling`, from the cheapest to the lowest. `cuts` give it starts.
Points search_peaks(Arena *arena, const Tasks *tasks, const SavedCuts *cuts, int64_t ceiling);
// Sorts them so, and drops each that a cheaper one matches or beats.
void points_keep_best(Points *points);
