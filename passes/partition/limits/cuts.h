// The trade-off of saved bytes against recomputation, when each task runs at most once more.
//
// A minimum cut in which the source offers each task its cost times a price minimises bytes plus
// price times cost. As the price falls, the recomputed sets grow and nest, and trace the convex
// hull of the trade-off. Identical layers join at one price, so the steps between two hull points
// are taken task by task.
#pragma once

#include "passes/partition/limits/tasks.h"

// Recomputes the first `length` tasks of `order`, and `n_ahead` more from position `ahead`. It
// saves what they and the backward then need.
typedef struct SavedCut {
    const TaskId *order;
    uint32_t length, ahead, n_ahead;
    uint32_t serial;   // breaks ties, as qsort is not stable
    Estimate estimate; // without a peak
} SavedCut;

typedef VEC(SavedCut) SavedCuts;

// Every worthwhile cut, from the cheapest to the one that saves least. Empty if there is none.
SavedCuts cuts_find(Arena *arena, const Tasks *tasks);
// The first that saves at most `bytes`, or the last.
const SavedCut *cuts_within(const SavedCuts *cuts, int64_t bytes);
// By task: whether the cut recomputes it.
bool *cut_recomputes(Arena *arena, const Tasks *tasks, const SavedCut *cut);
