// A region is a matmul that widens its rows, with all the wide tensors around it. Its results are
// the narrow tensors and the sums over rows that are made of those.
#pragma once

#include "ir/module.h"
#include "passes/chunk/placement.h"

typedef struct RegionNode {
    NodeId id;
    Placement placement;
    bool wide;    // it never leaves a loop
    bool derived; // it is the region's alone: if it is wide, all its users belong to it too
} RegionNode;

typedef struct RegionLoop {
    U32Vec body, results; // ascending; no results if there is no such loop
    Map in_body;
    NodeId position; // it runs before this node
    U32Vec hoisted;  // the later nodes that its operands need
    // Unless it is NO_NODE, the loop takes the gradients in the forward, with 1 for this tangent.
    NodeId tangent;
} RegionLoop;

typedef struct Region {
    NodeId matmul;
    VEC(RegionNode) nodes;
    Map index; // by node: its place in `nodes`
    Dim rows;
    NodeId slice;        // one that takes some of the rows, such as logits[:, :-1]; or NO_NODE
    RegionLoop loops[2]; // the forward's, and the backward's
    int64_t bytes;       // of the wide tensors that its matmuls read and write
    const char *refusal; // why it cannot be chunked, or NULL
    NodeId obstacle;     // the node that the refusal is about
} Region;

typedef struct Regions {
    const Graph *graph;
    VEC(Region) list;   // the widest first
    const bool *scaled; // by node: it belongs to the backward
} Regions;

Regions regions_find(Arena *arena, const Graph *g);

static inline RegionNode *region_node(const Region *region, NodeId id) {
    uint32_t i = map_get(&region->index, id);
    return i == MAP_NONE ? NULL : &region->nodes.items[i];
}

static inline bool loop_has(const RegionLoop *loop, NodeId id) {
    return map_get(&loop->in_body, id) != MAP_NONE;
}

// Whether it is a sym_size or the like, whose value is known without its operand.
bool node_asks_size(const Node *node);
// The start or the end of a slice or slice_scatter.
Dim slice_bound(const Graph *g, NodeId id, bool end);

// Why the region cannot be chunked, as a clause.
const char *region_refusal(Arena *arena, const Graph *g, const Region *region);

// The graph with each region in loops of chunk_rows[region] rows; 0 leaves a region as it is.
Graph *regions_chunk(Arena *scratch, const Regions *regions, const int64_t *chunk_rows);
