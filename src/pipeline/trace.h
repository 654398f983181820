// What --print-after, --print-changed and --time-passes print.
#pragma once

#include "pipeline/pipeline.h"

// Fails if --print-after names no pass.
Status trace_check_options(const Pipeline *pipeline);
void trace_stage(Pipeline *pipeline, const Stage *before, const Stage *after);
// One row of --time-passes. The command adds those for reading and writing.
void trace_time(Pipeline *pipeline, const char *step, double seconds);
