// Turns in-place marks into mutating ops: the graph that really runs.
#pragma once

#include "ir/graph.h"

// The graph with no marks in which each marked node writes its operand, and write-backs and
// scatters that would copy a tensor onto itself are gone. A wrapped higher-order op is unwrapped,
// marked or not. `g` itself if there is nothing to do. Nodes keep
// their names; a new node has the name of the one it serves in detail->origin.
const Graph *graph_lower(const Graph *g);

// The same, but every functional Triton wrapper, auto_functionalized and view scatter, marked or
// not, becomes explicit copies, views and a mutating call.
const Graph *graph_lower_all(const Graph *g);
