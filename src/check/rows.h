// Whether a `chunked` node gives what one run of its body would. These rules share nothing with
// those by which the pass `chunk` finds its regions.
#pragma once

#include "ir/chunked.h"

// NULL if it does. Otherwise a clause about node *culprit of the body.
const char *chunked_fault(Arena *arena, const Graph *g, NodeId id, const Chunked *loop,
                          NodeId *culprit);
