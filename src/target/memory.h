// Liveness and peak memory of a graph, or of a forward followed by its backward.
//
// It counts what the graphs allocate, gradients included, and not their inputs or constants. A
// storage lives from the node that makes it to its last use; a saved one until its last use in the
// backward; an output to the end. Marks are ignored: for their effect, pass graph_lower(g).
#pragma once

#include "analysis/storage.h"

typedef enum MemoryModel {
    MEMORY_EAGER,    // op by op, in the order written
    MEMORY_INDUCTOR, // values that stay inside a fused kernel take no memory
} MemoryModel;

// The row that memory_model_read reads, for a pass's OptionSpec table.
// clang-format off
#define MEMORY_OPTIONS                                                                             \
    {"memory-model", OPTION_CHOICE, "eager|inductor",                                              \
     "how the graphs will run: op by op (default), or fused by Inductor"}
// clang-format on

MemoryModel memory_model_read(const Options *options);
const char *memory_model_name(MemoryModel model);

typedef enum MemoryClass {
    MEMORY_SAVED,      // passed from the forward to the backward
    MEMORY_RECOMPUTED, // a forward value that the backward made again
    MEMORY_GRADIENT,   // an output of the backward
    MEMORY_OUTPUT,     // an output of the forward, or of a plain graph
    MEMORY_TEMPORARY,
    MEMORY_CLASSES,
} MemoryClass;

// A key for reports: "saved", "recomputed", "gradients", "outputs", "temporaries".
const char *memory_class_name(MemoryClass kind);

// A step is a node of the first graph, or first->count plus a node of the second.
typedef struct Allocation {
    const Graph *graph;
    NodeId node; // the first tensor in it
    MemoryClass kind;
    int64_t bytes;
    uint32_t first_step, last_step; // alive during both
} Allocation;

typedef struct Timeline {
    const Graph *first, *second;
    StorageMap first_storage;
    uint32_t n_steps;
    const int64_t *live; // by step: the bytes alive while it runs
    const Allocation *allocations;
    uint32_t n_allocations;
    int64_t peak_bytes;
    uint32_t peak_step; // the first that reaches it
    int64_t at_peak[MEMORY_CLASSES];
    int64_t saved_bytes; // of distinct storages, other than the first graph's inputs
} Timeline;

static inline bool allocation_is_alive(const Allocation *allocation, uint32_t step) {
    return allocation->first_step <= step && step <= allocation->last_step;
}

// `second` is the backward of `first`, or NULL.
Timeline memory_timeline(Arena *arena, const Graph *first, const Graph *second, MemoryModel model);

// By node: the bytes that it holds only while it runs, besides its results. For a higher-order op
// that is what its body allocates.
int64_t *scratch_bytes(Arena *arena, const StorageMap *map, MemoryModel model);
// The same for one `chunked` node; 0 for any other.
int64_t chunked_scratch(Arena *arena, const Graph *g, NodeId id, MemoryModel model);

const Node *timeline_node(const Timeline *timeline, uint32_t step);
// By step: the bytes of one class that are alive. For a stacked plot.
int64_t *timeline_of_class(Arena *arena, const Timeline *timeline, MemoryClass kind);
// The allocations that are alive at the peak, largest first.
const Allocation *timeline_alive_at_peak(Arena *arena, const Timeline *timeline, uint32_t *count);
// The tensors that wait in host memory, which no other figure of the timeline counts.
const Allocation *timeline_on_host(Arena *arena, const Timeline *timeline, uint32_t *count);
// For the report: bytes, node, graph, the bytes of each class, the backward's own peak, and the
// largest allocations.
Value timeline_peak_figures(const Timeline *timeline);
