// Rewrites of a joint graph that come before its cut.
#pragma once

#include "ir/graph.h"

// The joint without the forward's nodes among those that a control_deps of the backward waits for;
// `g` itself if there are none.
const Graph *graph_without_forward_waits(Arena *scratch, const Graph *g);

// The joint with a clone of each value that the backward, or a checkpointed node, reads before its
// memory is overwritten; `g` itself if there is none.
const Graph *graph_with_snapshots(Arena *scratch, const Graph *g);

// The joint in which a region's operands, and views of them, are not taken from its results.
const Graph *graph_without_returned_operands(Arena *scratch, const Graph *g);
