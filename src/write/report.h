// The views of a run: the report for scripts, and the summary for a person.
#pragma once

#include "ir/module.h"

// The report as a tree: status, graphs, passes, copies, each section of module->figures,
// diagnostics and, if `with_remarks`, remarks. `module` is NULL if the input could not be read.
Value report_build(Context *ctx, const Module *module, Status status, bool with_remarks);
void summary_write(Buf *out, const Module *module);

typedef VEC(const Graph *) GraphList;

// Every version of every subgraph, oldest first, and each after the subgraphs that it calls.
GraphList subgraph_versions(Arena *arena, const Module *module);
// What users call a node: its name, or "true_graph_0.sin" in a subgraph. NULL for no name.
Str qualified_name(Context *ctx, Str subgraph, Str name);
