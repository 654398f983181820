// The plans in which saved tensors wait in host memory.
#pragma once

#include "passes/partition/limits/search.h"

// Adds them, measured, to the measured plans that only recompute, and keeps the best of all.
void points_add_offloading(Arena *arena, const Tasks *tasks, const SavedCuts *cuts, Points *points);
