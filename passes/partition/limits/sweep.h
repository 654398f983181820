// The flow network behind the cuts, solved at a rising series of prices. Task t is vertex t, and is
// on the sink's side if it is recomputed.
#pragma once

#include "passes/partition/limits/tasks.h"
#include "solve/flow.h"

#define UNSAVABLE (-1)

typedef struct SweepInput {
    const Tasks *tasks;
    int64_t *bytes; // by buffer: what holding it costs, or UNSAVABLE
    double *costs;  // by task: what recomputing it costs, or INFINITY
    TaskId from;    // the tasks from this one on must be served
} SweepInput;

typedef struct Sweep {
    SweepInput input;
    FlowNetwork net;
    FlowSolver *solver;
    int64_t *offered, *enough; // by task: its capacity from the source, and the most that matters
    double scale;              // capacity per byte
    double price;              // bytes per unit of cost
    double next_price, growth, last_price;
    FlowCut cut;
} Sweep;

// The problem of saving for the whole backward. Running an unclaimed task there is its only run,
// and costs nothing.
SweepInput sweep_input(Arena *arena, const Tasks *tasks, bool break_ties);
Sweep *sweep_new(Arena *arena, SweepInput input);
// Raises the price and solves again. False when no higher price would change the cut, or there is
// no cut at all.
bool sweep_next(Sweep *sweep);

// Lower bounds on recomputation, in the objective's unit: FLOPs or seconds. At any price, a plan's
// bytes plus price times its cost is at least the minimum cut.

// For every plan that saves at most `bytes`.
double saved_lower_bound(Arena *arena, const Tasks *tasks, int64_t bytes);
// For every plan that holds at most `bytes` while task `when` runs, which must be a required one.
double peak_lower_bound(Arena *arena, const Tasks *tasks, TaskId when, int64_t bytes);
