// Ordering constraints between the halves, which partitioning makes needless.
#pragma once

#include "ir/graph.h"

// The joint without the forward's nodes among those that a control_deps of the backward waits for;
// `g` itself if there are none.
const Graph *graph_without_forward_waits(Arena *scratch, const Graph *g);
