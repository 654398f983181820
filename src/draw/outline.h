// The structure of a graph as its author would see it: where one line, function or module ends and
// the next starts, and which stretches repeat.
#pragma once

#include "ir/graph.h"

// `count` times the same ops, types and source lines. The first and the last repetition may differ
// a little: one makes what all share, or computes no gradient for its input.
typedef struct RepeatedLayer {
    NodeId start, end;
    uint32_t count;
} RepeatedLayer;

typedef VEC(RepeatedLayer) RepeatedLayers;

// How far apart two neighbouring nodes are in the program.
enum {
    GAP_NONE,
    GAP_LINE,     // other lines of one function or module
    GAP_FUNCTION, // and one more for each level of modules that they do not share
    MOST_MODULE_DEPTH = 12,
    GAP_WIDEST = GAP_FUNCTION + MOST_MODULE_DEPTH,
};

#define NO_REPEAT UINT32_MAX

typedef struct Outline {
    const Graph *graph;
    RepeatedLayers repeats; // disjoint
    uint32_t *repeat_of;    // by node, or NO_REPEAT
    uint32_t *repetition;   // by node, from 0
    NodeId *twin;           // by node in a repeat: the one that stands for it in every repetition
    uint8_t *gap;           // by node: between it and the one before
    uint32_t *crossing;     // by node: how many values made shortly before it are used from it on
    bool has_modules, has_sources;
} Outline;

// With no repeats yet: see repeats.h.
Outline outline_build(Arena *arena, const Graph *g);

// By node, the first node of its group. No group spans a gap wider than `gap`, or, with
// `in_repeats`, the edge of a repetition.
NodeId *outline_by_gap(Arena *arena, const Outline *outline, uint32_t gap, bool in_repeats);
// The same for groups of about `size` nodes, which end at the best places near that size.
NodeId *outline_by_size(Arena *arena, const Outline *outline, uint32_t size, bool in_repeats);

// The length of the whole components that two module paths share.
size_t module_common_length(const char *a, size_t a_length, const char *b);
