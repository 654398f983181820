// A model of Inductor's lowering: which values it stores, and what each stored value reads.
//
// A pointwise value is an expression that is written out again in each of its users, unless an
// external kernel or the caller needs it in memory, or it has grown too large to repeat.
#pragma once

#include "analysis/storage.h"

typedef enum InductorLowering {
    LOWERING_NONE, // inputs, views, getitems and scalars
    LOWERING_POINTWISE,
    LOWERING_REDUCTION,
    LOWERING_EXTERNAL, // a library call or a user's kernel
} InductorLowering;

InductorLowering node_lowering(const StorageMap *map, NodeId id);

// A node whose value is computed on its own, before kernels are fused.
typedef struct Loop {
    NodeId node;
    InductorLowering lowering;
    int64_t points, results;      // the elements that it visits, and that it makes
    uint32_t first_read, n_reads; // in Loops.reads, each once
} Loop;

typedef struct Loops {
    VEC(Loop) list; // in the graph's order
    VEC(StorageId) reads;
    uint32_t *of_node; // by node: its loop, or NO_LOOP
} Loops;

#define NO_LOOP UINT32_MAX

Loops loops_find(Arena *arena, const StorageMap *map);
