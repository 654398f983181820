// Fills the gaps between the hull's cuts. Its groups of tasks are the items of a knapsack, with one
// difference: what a group spares depends on which of the groups before it were taken.
#pragma once

#include "passes/partition/limits/cuts.h"

typedef struct Items {
    const Tasks *tasks;
    const double *costs; // by task
    // The cut that recomputes nothing. In its order, a task's readers come before it.
    Cut empty;
    uint32_t unsavable;       // how many buffers that cut would have to save, and cannot
    const uint32_t *group_at; // by position in the order; it counts up from 0
    uint32_t count;           // of positions
} Items;

// For each of some hundred costs, the choice of groups that saves least. The cuts point into
// `arena` and into `items`' arrays.
Cuts knapsack_cuts(Arena *arena, const Items *items);
