// Finds the nodes that the passes have left as they were read.
#pragma once

#include "ir/module.h"

typedef struct Unchanged {
    Arena *arena;
    const Graph *main;         // as it was read
    VEC(const Graph *) bodies; // likewise
    Map body_of_name;          // to its place in `bodies`
    NodeId *positions;         // by str_index of a name, in the graph that was last asked for
} Unchanged;

Unchanged unchanged_begin(Arena *arena, const Module *module);
// For each node, the position of one with the same name, op and arguments, or NO_NODE. It counts in
// the main graph that was read or, for a subgraph, in the one of the same name.
const NodeId *unchanged_nodes(Unchanged *u, const Graph *g, bool is_subgraph);
