// Moving readers ahead of a write, so that the write need not copy for their sake.
#pragma once

#include "analysis/reuse/buffers.h"

typedef struct Hoister {
    Buffers *b;
    uint32_t *visit; // by node: the last plan that took it in
    uint32_t plans;
    NodeId *barrier; // by node: the next op that nothing may cross
} Hoister;

// The nodes to run before `write` so that all of `readers` have, in order. Empty if they cannot
// move, or if their results would take much more memory than the `bytes` that are not copied.
U32Vec hoist_plan(Hoister *h, NodeId write, const U32Vec *readers, int64_t bytes);
