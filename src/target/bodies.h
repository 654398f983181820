// What a higher-order op costs is what its bodies do: those of invoke_subgraph once, the dearest
// branch of a cond, and those of scan and map once for each slice. A while_loop counts one round.
#pragma once

#include "ir/graph.h"

// False also for flex_attention and others whose subgraph is the formula for one element.
bool node_runs_bodies(const Graph *g, NodeId id);
bool node_is_loop(const Graph *g, NodeId id);

typedef double (*NodeMeasure)(const void *data, const Graph *g, NodeId id);

// The total of `measure` over the ordinary nodes that running the bodies takes, at any depth.
double bodies_total(const Graph *g, NodeId id, NodeMeasure measure, const void *data);
// Whether they hold only built-in ops on sizes that do not depend on the data, and no while_loop.
// True of flex_attention too, whose FLOPs follow from its operands.
bool bodies_have_known_cost(const Graph *g, NodeId id);
