#pragma once

#include "ir/graph.h"

// `dce` and then `cse`, in one rebuild. Returns `g` if there is nothing to remove.
const Graph *graph_simplify(Arena *scratch, const Graph *g);
