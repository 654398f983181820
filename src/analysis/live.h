// Dead code.
#pragma once

#include "ir/graph.h"

// By node: whether it is an input, is needed for an output, or must run anyway (it has an effect,
// or is a random draw, which moves the generator for later ones).
bool *graph_live_nodes(Arena *arena, const Graph *g);
