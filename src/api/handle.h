// What stands behind the public API's graphopt_module and graphopt_editor.
#pragma once

#include "graphopt/pass.h"
#include "ir/rewrite.h"
#include "pipeline/pipeline.h"

struct graphopt_module {
    Context *home; // holds what outlasts a read: the options, the user's passes and the log
    Context *ctx;  // of the graph that is held; `home` until one is read
    Pipeline *pipeline;
    Module *module;          // NULL until a graph is read
    Status status;           // of the latest read or run
    Buf earlier_diagnostics; // from before the latest read
    const char *plugin;      // the path of the one that is being loaded
    bool running;            // the passes are, so the graph must stay
    bool out_of_memory;
};

struct graphopt_editor {
    graphopt_module *handle;
    Arena *arena;
    const Graph *g;
    Rewriter draft;            // a copy of `g`, with the added nodes after its output; made on need
    U32Vec places;             // by added node: the node of `g` that it goes before
    const struct Edit **edits; // by node of `g`
    bool changed, misused;
};

// Runs `body`, turning a failed allocation into GRAPHOPT_NO_MEMORY.
graphopt_status api_guard(graphopt_module *handle, Status (*body)(graphopt_module *, void *),
                          void *arguments);

// editor.c
// The graph with the pass's changes.
const Graph *editor_apply(const graphopt_editor *editor);
