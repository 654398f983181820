// The pass manager.
#pragma once

#include "passes/pass.h"

typedef struct PipelineStep {
    const Pass *pass;
    Options options; // from `name{option=value ...}`
} PipelineStep;

typedef struct Pipeline {
    Context *ctx;
    VEC(const Pass *) extra_passes; // the host's own, beside pass_table
    VEC(PipelineStep) steps;
    Buf log;             // what --print-after, --print-changed and --time-passes have printed
    const Pass *culprit; // it left a graph that is malformed, or not proved to behave as before
} Pipeline;

extern const OptionSpec pipeline_options[];

Pipeline *pipeline_new(Context *ctx);
// Replaces the steps with those of "dce,partition{memory-budget=0.5}".
Status pipeline_parse(Pipeline *pipeline, const char *text);
// Runs the steps, verifies after each, and checks the result against the input. Unless it returns
// STATUS_OK, the module's graphs must not be written.
Status pipeline_run(Pipeline *pipeline, Module *module);

// Pass `index` of the table and then the host's own; NULL past the last.
const Pass *pipeline_pass(const Pipeline *pipeline, uint32_t index);
// The pass of that name; or NULL, with a diagnostic.
const Pass *pipeline_find_pass(const Pipeline *pipeline, const char *name);

// The option of that name among the readers', the passes', the manager's and the library's
// emitters'; or NULL.
const OptionSpec *pipeline_find_option(const char *name);
