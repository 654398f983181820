// What the files of the lowering share.
#pragma once

#include "analysis/needs.h"
#include "rewrite/builder.h"

typedef struct Lowering {
    Arena *arena;
    Context *ctx;
    const Graph *g;
    Rewriter r;
    WriteSites sites;
    bool all;         // unmarked wrappers and scatters too
    NodeId **targets; // by lowered site, then by slot: the new node that stands for that operand
    uint32_t *n_own;  // by lowered auto_functionalized: how many results are the wrapped op's
    VEC(bool) taken;  // by string: it names a node; filled when the first new node needs a name
    Map repeats;      // of a name that was wanted more than once: its last number
    StorageMap map;   // of `g`; it and `needs` are made when the first copy needs them
    const Needs *needs;
} Lowering;

// Adds a view of the new node args[0], for node `id` of the old graph.
NodeId lower_add_view(Lowering *l, NodeId id, const char *op, Value args, Value kwargs);

// Sets l->targets[id]: each written operand itself, a fresh tensor or a copy, as its mark says.
void lower_targets(Lowering *l, NodeId id);
// Part of node `id`'s call, over its targets.
Value lower_expand(Lowering *l, NodeId id, const Value *v);

void lower_kernel(Lowering *l, NodeId id);
// False, with nothing added, if the call is not one that can be unwrapped.
bool lower_custom(Lowering *l, NodeId id);
bool custom_can_be_unwrapped(const Graph *g, const Node *node);
