// The trade-off of saved bytes against recomputation, when each task runs at most once more.
//
// A minimum cut in which the source offers each task its cost times a price minimises bytes plus
// price times cost. As the price falls, the recomputed sets grow and nest, and trace the convex
// hull of the trade-off. Identical layers join at one price, so the steps between two hull points
// are taken task by task, and a knapsack mixes layers of different kinds.
#pragma once

#include "passes/partition/limits/tasks.h"

// Recomputes those of the first `length` tasks of `order` whose group is in `groups`, and `n_ahead`
// more from position `ahead`. It saves what they and the backward then need.
typedef struct Cut {
    const TaskId *order;
    uint32_t length, ahead, n_ahead;
    const uint32_t *group_at; // by position in the order
    const uint64_t *groups;   // a set of bits; NULL for all
    int64_t saved_bytes, cost, flops;
    double seconds;
} Cut;

typedef VEC(Cut) Cuts;

static inline bool set_has_group(const uint64_t *set, uint32_t group) {
    return set[group / 64] >> group % 64 & 1;
}

// Adds the cost of recomputing the task.
void cut_add_task(Cut *cut, const Task *task);

// Every worthwhile cut, from the cheapest to the one that saves least. Empty if there is none.
Cuts cuts_find(Arena *arena, const Tasks *tasks);
// The first that saves at most `bytes`, or the last.
const Cut *cuts_within(const Cuts *cuts, int64_t bytes);
// By task: whether the cut recomputes it.
bool *cut_recomputes(Arena *arena, const Tasks *tasks, const Cut *cut);
