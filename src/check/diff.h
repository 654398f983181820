// A structural diff of two graphs. Names of nodes, attrs and symbols do not count, and neither does
// the order of nodes, unless an effect, a write or a random draw makes it matter.
#pragma once

#include "ir/module.h"

typedef enum Change {
    CHANGE_NONE,
    CHANGE_MOVED,   // the same, but elsewhere among the effects, writes and draws
    CHANGE_EDITED,  // its op, constants, operands or type differ
    CHANGE_UNPAIRED // added or removed
} Change;

typedef struct GraphDiff {
    const Graph *graphs[2];
    NodeId *partner[2]; // by side and node: its counterpart, or NO_NODE
    uint8_t *change[2]; // a Change, by side and node
    // Where the graphs run, if that differs: then it is one change, and not one in each node.
    Str devices[2];
    uint32_t added, removed, edited, moved, same;
} GraphDiff;

// The graphs share a context. Marks are ignored, so lower them first. Time is near-linear.
GraphDiff graph_diff(Arena *arena, const Graph *a, const Graph *b);

static inline bool diff_found(const GraphDiff *diff) {
    return diff->devices[0] || diff->added || diff->removed || diff->edited || diff->moved;
}
