// The parts of `graphopt explain`.
#pragma once

#include "passes/partition/account.h"
#include "tools/graphopt/command.h"

typedef struct FoundNode {
    const Graph *graph;
    NodeId id;
    Str subgraph; // the graph's name, if it is one
} FoundNode;

// NODE or SUBGRAPH.NODE, in the latest graph that has it. Fails with a suggestion if none has.
Status find_node(const Module *module, const char *name, FoundNode *found);
// The saved value that is the node, or a view or result of it; else NULL.
const Remark *find_saving(const Module *module, Str name);
// Prints the node, and what each pass decided about it. Returns the figures for the report.
Value print_node(Buf *out, const Module *module, FoundNode found);

// Prints the totals, then the saved bytes by module and by source line.
void print_account(Buf *out, const Account *account, uint32_t most_rows);

typedef struct SideBySide {
    const Account *accounts[2];
    const char *titles[2];
    const char *lists[2]; // the headings of what only one of them saves
    uint32_t most_rows;
} SideBySide;

// Prints two partitions' figures in columns, and the tensors that only one of them saves. Returns
// the second's figures with those two lists, "no_longer_saved" and "newly_saved".
Value print_comparison(Buf *out, const SideBySide *both);
