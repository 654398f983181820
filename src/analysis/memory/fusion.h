// What Inductor fuses.
#pragma once

#include "ir/graph.h"

// Whether Inductor writes the node's code itself, and so can put it in one kernel with others.
bool node_fuses(const Graph *g, NodeId id);
