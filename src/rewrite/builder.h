// Adds new nodes and subgraphs to the graph that a Rewriter builds, and infers their types.
//
//     // y = div(x, 4)  ->  y = mul(x, 0.25)
//     NodeId x = r.map[g->nodes[y].inputs[0]];
//     build_replace(&r, y, (NewNode){"aten.mul.Tensor", LIST_OF(NODE_VALUE(x),
//     FLOAT_VALUE(0.25))});
//
// `origin` and `id` are nodes of the old graph. Operands and results are nodes of the new one.
#pragma once

#include "ir/rewrite.h"

typedef struct NewNode {
    const char *op;
    Value args, kwargs; // a list and a dict, with NODE_VALUE for operands; either may be left out
    const Type *type;   // NULL to infer it; it is TYPE_UNKNOWN where no rule can tell
    Str name;           // NULL for an unused one: "<origin>_<op>"
    // It only moves data for `origin`, and so takes no checkpoint policy, region or stream from it.
    bool helper;
} NewNode;

// Adds a call on behalf of `origin`, from which it takes its source line and annotations.
NodeId build_call(Rewriter *r, NodeId origin, NewNode call);
// Adds a call in place of node `id`, under its name and with its annotations, and maps `id` to it.
NodeId build_replace(Rewriter *r, NodeId id, NewNode call);
// As rewrite_copy, but a view of a tensor that now has other strides or offset gets its new ones.
NodeId build_copy(Rewriter *r, NodeId id);
// Adds a helper that takes the view `id` once more, of another tensor.
NodeId build_view(Rewriter *r, NodeId id, NodeId base, Str name);

// Ends a rewrite: r->to without the nodes that lost their last user. What was unused before stays.
// Marks are dropped if anything goes.
Graph *build_finish(Arena *arena, const Rewriter *r);

// A new subgraph, such as a loop's body, is built by a Rewriter of its own over the same old graph:
//
//     Rewriter body = build_body_begin(scratch, g, "loop_body");
//     build_input(&body, x, NULL);
//     NodeId y = build_copy(&body, sin_of_x);
//     graph_finish(body.to, LIST_OF(NODE_VALUE(y)));
//     NodeId attr = build_subgraph(&r, sin_of_x, body.to); // an operand for a higher-order op
//
// The pass manager finds the new subgraph, and adds it to the module.
Rewriter build_body_begin(Arena *scratch, const Graph *from, const char *name);
// Adds an input that stands for `origin`, and maps `origin` to it. `type` is NULL to keep its type.
NodeId build_input(Rewriter *body, NodeId origin, const Type *type);
NodeId build_subgraph(Rewriter *r, NodeId origin, const Graph *body);
