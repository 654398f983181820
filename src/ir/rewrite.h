// Builds a new graph from an old one:
//
//     Rewriter r = rewrite_begin(scratch, old);
//     for (NodeId n = 0; n < old->count; n++)
//         if (is_noop(old, n))
//             r.map[n] = r.map[old->nodes[n].inputs[0]];
//         else
//             rewrite_copy(&r, n);
//     return r.to;
//
// Nodes may be copied in any order that keeps operands first, and new ones put between them with
// rewrite/builder.h. Marks are not copied: they are decided after the last pass.
#pragma once

#include "ir/graph.h"

typedef struct Rewriter {
    const Graph *from;
    Graph *to;
    NodeId *map;                 // each old node's stand-in, NO_NODE until it has one
    struct Inference *inference; // the builder's cache
} Rewriter;

Rewriter rewrite_begin(Arena *scratch, const Graph *from);
// Copies a node with its operands mapped, and maps it to the copy.
NodeId rewrite_copy(Rewriter *r, NodeId id);
// The nodes of `g` for which `keep` is set, or all if it is NULL. Their operands must be kept too.
Graph *graph_filter(const Graph *g, const bool *keep);
// An equal graph, marks included, that may be edited until it is handed on.
Graph *graph_clone(const Graph *g);
