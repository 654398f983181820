// One run under a limit: what was asked, and what has been worked out so far.
#pragma once

#include "passes/partition/limits/trial.h"

#define NO_LIMIT INT64_MAX

typedef struct LimitJob {
    Arena *arena;
    Context *ctx;
    const Tasks *tasks;
    int64_t max_saved, max_peak; // the latter without what is reserved; it may be negative
    int64_t reserved;
    Trial *default_plan;
    bool inexact; // the searches only approximate the peaks that trials measure
    SavedCuts cuts;
    Points points;
    bool has_cuts, has_points;
    // By symbol: the largest value that fits with the chosen plan, and with any. Both are dicts.
    Value plan_sizes, largest_sizes;
} LimitJob;

// The report's "frontier": see frontier.h. Needs the cuts and the points.
Value job_frontier_figures(const LimitJob *job);
// The report's "limit", and a line in the summary.
Value job_limit_figures(const LimitJob *job, const Trial *chosen, bool met);
// Reports that `least` is the nearest there is to the limit.
void job_report_miss(const LimitJob *job, const Trial *least);
