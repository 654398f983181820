// Dead code.
#pragma once

#include "ir/graph.h"

// By node: whether it is an input, is needed for an output, or must run anyway (it has an effect,
// or is a random draw, which moves the generator for later ones).
bool *graph_live_nodes(Arena *arena, const Graph *g);
// By node: whether something other than a getitem uses it, and so may see every result.
bool *graph_used_whole(Arena *arena, const Graph *g);
