// Applies a rewrite to the graphs of a module, and to the subgraphs that they call: the branches of
// cond, the bodies of loops, nested_compile_region blocks.
#pragma once

#include "ir/module.h"

// Sets *result to a new graph, or leaves it as `g` if there is nothing to change. `scratch` is
// freed afterwards. Options are read from g->ctx->options.
typedef Status (*GraphRewrite)(const Graph *g, Arena *scratch, const Graph **result);

typedef enum WalkScope {
    WALK_TOP, // the graphs that would run: the two halves if there are any, else the main graph
    // Also each subgraph, once however often it is called, and before its callers. One that writes
    // an input is left out, since it does not know which of its inputs share memory.
    WALK_SUBGRAPHS,
    WALK_EVERYTHING, // also those, and the joint graph beside its halves
} WalkScope;

// The callers of a changed subgraph are copied, so that they call the new one.
Status module_rewrite(Module *module, WalkScope scope, GraphRewrite rewrite);

// Sets module->subgraphs to a new list of those that the module's graphs reach.
void module_find_subgraphs(Module *module);
