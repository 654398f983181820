// Applies a rewrite to the graphs of a module, and to the subgraphs that they call: the branches of
// cond, the bodies of loops, nested_compile_region blocks.
#pragma once

#include "ir/module.h"

// Sets *result to a new graph, or leaves it as `g` if there is nothing to change. `scratch` is
// freed afterwards. Options are read from g->ctx->options.
typedef Status (*GraphRewrite)(const Graph *g, Arena *scratch, const Graph **result);

typedef enum WalkScope {
    // The two halves if there are any, else the main graph; and before them each subgraph that
    // walk_enters, once however often it is called.
    WALK_RUNNING,
    WALK_EVERYTHING, // every subgraph, and also the joint graph beside its halves
} WalkScope;

// False under --no-subgraphs, and for a subgraph that writes an input: it cannot tell which of its
// inputs share memory.
bool walk_enters(const Graph *subgraph);

// The callers of a changed subgraph are copied, so that they call the new one.
Status module_rewrite(Module *module, WalkScope scope, GraphRewrite rewrite);

// Sets module->subgraphs to a new list of those that the module's graphs reach.
void module_find_subgraphs(Module *module);
