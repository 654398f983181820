// Checkpointing as people do it by hand: keep the few values that pass from one block to the next,
// and recompute each block when the backward reaches it.
#pragma once

#include "passes/partition/limits/tasks.h"

// By task: whether it is recomputed if the forward is divided, at its narrowest places, into
// segments that allocate about `bytes` each.
bool *segments_recompute(Arena *arena, const Tasks *tasks, int64_t bytes);
