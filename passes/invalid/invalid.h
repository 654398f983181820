// Invalid outputs: those that their half of a joint graph cannot compute.
#pragma once

#include "passes/pass.h"

// The `correct` step of `partition`, a GraphRewrite. It applies --writes, repairs what is safe to
// repair with a warning, and reports the rest as errors (STATUS_FINDING). It leaves alone a graph
// that is not a joint, and costs one walk when nothing is invalid. After STATUS_OK the forward's
// outputs and effects depend on no tangent and on no node that is pinned to the backward.
Status invalid_repair_for_partition(const Graph *g, Arena *scratch, const Graph **result);
