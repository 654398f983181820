// The edits that shrink a graph. Each leaves it well-formed: what a surviving node needs of a
// removed one becomes an input, and a joint graph keeps one gradient, or None, for each primal.
#pragma once

#include "ir/module.h"

typedef enum CutKind {
    CUT_OUTPUTS, // drop outputs, and what only they need
    CUT_NODES,   // remove nodes, and what only they need
    CUT_USERS,   // remove nodes, and return what only they used
    CUT_BYPASS,  // put an operand of the same type in each node's place
    CUT_INPUTS,  // drop inputs that nothing uses
    CUT_KINDS,
} CutKind;

// What that kind of cut can apply to: positions of outputs, or nodes.
U32Vec cut_candidates(Arena *arena, const Graph *g, CutKind cut);
// A new graph. It is not always a smaller one.
Graph *cut_apply(Arena *arena, const Graph *g, CutKind cut, const uint32_t *chosen, uint32_t count);
bool graph_is_smaller(const Graph *a, const Graph *b);
// A module with `g` as its graph, and the subgraphs and kernels that it uses.
Module *module_around(const Module *original, const Graph *g);
