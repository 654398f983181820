// Writes in place, which `reinplace` decides only once there are halves, and which lower their
// peak.
#pragma once

#include "passes/partition/limits/tasks.h"

// The half with the marks that it will get, leaving no remark; `half` itself if it will get none.
const Graph *half_with_marks(Arena *scratch, const Graph *half);

// Sets the `heir` of the buffers that a marked half overwrites, where that holds under any plan.
// Returns the bytes that its other marks spare.
int64_t tasks_learn_marks(Arena *scratch, Tasks *tasks, const Graph *marked);
