// Copies that keep a value for the backward when the forward overwrites it.
#pragma once

#include "ir/graph.h"

// The joint with a clone of each value that the backward, or a checkpointed node, reads before its
// memory is overwritten; `g` itself if there is none.
const Graph *graph_with_snapshots(Arena *scratch, const Graph *g);
