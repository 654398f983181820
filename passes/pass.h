// What a pass is. To add one, write a file that defines a Pass and give it a row in table.def.
#pragma once

#include "ir/module.h"

// Sets *result to a new graph, or leaves it as `g` if there is nothing to change. `scratch` is
// freed afterwards. Options are read from g->ctx->options.
typedef Status (*GraphRewrite)(const Graph *g, Arena *scratch, const Graph **result);

// A pass has one or more of the first three steps, which run in this order. None needs to look at
// marks or to keep them: the pass manager removes them first, and has `reinplace` decide them
// again.
typedef struct Pass {
    const char *name;
    const char *summary;
    const OptionSpec *options; // may be NULL

    // Changes what the graph means, on purpose, and checks its own work. Later steps are compared
    // with what it leaves. Called on each graph that would run.
    GraphRewrite correct;
    // Keeps the graph's behaviour. Called on each graph that would run.
    GraphRewrite rewrite;
    // Works on the module: analyses it, or sets module->forward and module->backward.
    Status (*run)(Module *module, Arena *scratch);

    // Adds figures that must hold of the final graphs. Called once the last pass has succeeded.
    void (*describe)(Module *module, Arena *scratch);
} Pass;

extern const Pass *const pass_table[]; // ends with NULL

#define PASS(name) extern const Pass pass_##name;
#include "passes/table.def"
#undef PASS
