#pragma once

#include "ir/graph.h"

// By node: whether `dce` keeps it. Each node that goes gets its remark. *removed is set if any
// does.
bool *dce_keep(Arena *arena, const Graph *g, bool *removed);
