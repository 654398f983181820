// The views of a run: the report for scripts, and the summary for a person.
#pragma once

#include "ir/module.h"

// The report as a tree: status, graphs, passes, copies, each section of module->figures,
// diagnostics and, if `with_remarks`, remarks. `module` is NULL if the input could not be read.
Value report_build(Context *ctx, const Module *module, Status status, bool with_remarks);
void summary_write(Buf *out, const Module *module);
