// The copies that could go, but had better stay.
#pragma once

#include "analysis/reuse/hoist.h"
#include "analysis/reuse/profit.h"

typedef struct KeepAnalysis {
    Buffers *b;
    const struct Uses *uses; // by storage
    Profit profit;           // made when first needed
    Hoister hoister;
} KeepAnalysis;

KeepAnalysis keep_begin(Buffers *b);

// For copy `id`, which fits into `source`: why it should stay all the same, as a format for the
// names of *other and of the source. NULL if it should go.
const char *keep_reason(KeepAnalysis *k, NodeId id, NodeId source, NodeId *other);
