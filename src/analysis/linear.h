// Which ops let a factor pass: f(t * x) = t * f(x), up to rounding.
#pragma once

#include "ir/graph.h"

// Whether scaling the operands that are `scaled` (by node) scales the result alike. It is false in
// float16 and narrower dtypes, where the factor may be all that keeps a gradient from underflowing.
bool node_is_linear(const Graph *g, NodeId id, const bool *scaled);
