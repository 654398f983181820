// What a pass is. To add one, write a file that defines a Pass and give it a row in table.def.
#pragma once

#include "rewrite/walk.h"

// A pass has one or more of the first three steps, which run in this order. None sees in-place
// marks: the pass manager removes them first, and decides them after the last pass.
typedef struct Pass {
    const char *name;
    const char *summary;
    const OptionSpec *options; // may be NULL

    // Changes what the graph means, on purpose, and checks its own work. Later steps are compared
    // with what it leaves. Called on each graph that would run, and on their subgraphs.
    GraphRewrite correct;
    // Keeps the graph's behaviour. Called on each graph that would run, and on their subgraphs.
    GraphRewrite rewrite;
    // Works on the module: analyses it, or sets module->forward and module->backward.
    Status (*run)(Module *module, Arena *scratch);

    // Adds figures that must hold of the final graphs. Called once the last pass has succeeded.
    void (*describe)(Module *module, Arena *scratch);

    // `rewrite` rests on facts that the check does not know, such as x / 4 = x * 0.25. Its result
    // is verified as well formed, and later steps are compared with that result.
    bool uses_algebra;
    bool external; // it comes from a plugin or the host program, so its faults are not graphopt's
} Pass;

extern const Pass *const pass_table[]; // ends with NULL

#define PASS(name) extern const Pass pass_##name;
#include "passes/table.def"
#undef PASS
