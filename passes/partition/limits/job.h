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
    Trial *chosen;         // NULL until job_choose
    Estimate chunking;     // what the graph's loops add to the cost of every plan
    const char *unchunked; // why its widest region cannot be chunked, or NULL
    // Measuring a point costs as much as finding it. It is left out if, by the search's figures, a
    // plan of these earlier forms beats it or, with `must_fit`, it is far over the limits.
    const struct LimitJob *rival; // the form before this one, which has its own; or NULL
    bool must_fit;
    // By symbol: the largest value that fits with the chosen plan, and with any. Both are dicts.
    Value plan_sizes, largest_sizes;
} LimitJob;

// A job without limits yet. `plan` is the problem's default.
LimitJob *job_new(Arena *arena, const Problem *problem, const Pricing *pricing, const Plan *plan);
const Points *job_points(LimitJob *job);
// The cheapest of the lowest that save at most `max_saved`; NULL if none does.
const Point *job_lowest_point(LimitJob *job, int64_t max_saved);
bool job_fits(const LimitJob *job, const Trial *trial);
// The cheapest plan that fits, or else the nearest.
const Trial *job_choose(LimitJob *job);
// The job that meets the limit best: `plain`, or that of a chunked form of its graph, whose problem
// lies in `arena`. Their points are merged into `frontier`, unless that is NULL.
LimitJob *job_with_chunks(Arena *arena, LimitJob *plain, Value *frontier);

// In FLOPs or seconds.
double job_objective(const LimitJob *job, const Estimate *e);
Estimate job_forward(const LimitJob *job);
// The report's "frontier": see frontier.h. Needs the cuts and the points.
Value job_frontier_figures(const LimitJob *job);
// The report's "limit", and a line in the summary.
Value job_limit_figures(const LimitJob *job, const Trial *chosen, bool met);
// Reports that `least` is the nearest there is to the limit.
void job_report_miss(const LimitJob *job, const Trial *least);
