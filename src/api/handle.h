// What stands behind the public API's graphopt_module.
#pragma once

#include "graphopt/pass.h"
#include "pipeline/pipeline.h"

struct graphopt_module {
    Context *ctx;
    Pipeline *pipeline;
    Module *module; // NULL until a graph is read
    Status status;  // of the latest read or run
    bool out_of_memory;
};

// Runs `body`, turning a failed allocation into GRAPHOPT_NO_MEMORY.
graphopt_status api_guard(graphopt_module *handle, Status (*body)(graphopt_module *, void *),
                          void *arguments);
