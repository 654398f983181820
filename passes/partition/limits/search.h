// The trade-off of peak memory against recomputation. The search does not know the limit, and its
// effort is counted in operations, not seconds: every limit on every machine sees the same points.
#pragma once

#include "passes/partition/limits/cuts.h"
#include "passes/partition/limits/schedule.h"

typedef struct Point {
    Runs reruns;
    TaskId peak_slot;
    Estimate estimate;
    uint8_t offload; // an OffloadMode
    int64_t most_offloaded;
} Point;

typedef VEC(Point) Points;

// Schedules that trade recomputation for a peak below `ceiling`, and others that trade it for
// fewer saved bytes too, in no order. `cuts` give the search its starts.
Points search_peaks(Arena *arena, const Tasks *given, const SavedCuts *cuts, int64_t ceiling);

// Sorts them, the cheapest first, and drops each that a cheaper one matches in both saved bytes and
// peak, or misses by at most the fraction `tolerance`. What is lowest in either always stays.
void points_keep_best(Points *points, double tolerance);
