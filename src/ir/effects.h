// What one node reads, writes and returns, whatever form the op takes.
#pragma once

#include "ir/call.h"

// An operand that a node writes: really, or in a clone that it returns.
typedef struct Write {
    uint32_t slot;
    Str argument; // the name of the op's or kernel's parameter; may be NULL
    // For a functional write, the getitem key of the written clone, or None if the node is itself
    // that clone. For a list within the results it is a tuple of two keys, outer and inner.
    Value result;
} Write;

typedef struct Writes {
    const Write *items;
    uint32_t count;
    bool assumed; // there is no schema or write set, so these are all its tensor operands
} Writes;

// The operands that running the node overwrites: copy_, add_, custom ops with a mutable schema,
// triton_kernel_wrapper_mutation, the same inside with_effects. A Triton mutation writes the
// arguments in LAUNCH_WRITES; `lower` adds that, and writers leave it out.
// Batch norms write their running statistics while training. cond, while_loop and invoke_subgraph
// write the operands that their subgraphs do. Any other higher-order op whose subgraph
// may write an input is assumed to write every operand.
// An op without a schema is assumed to write if its name ends in _ or it has no tensor result.
Writes node_writes(Arena *arena, const Graph *g, NodeId id);

// The operands that the node clones and then writes: tensors_to_clone, the mutable arguments of
// auto_functionalized, the bases of its v2, and the first operand (or each tensor in it) of view
// scatters, `copy` and any op with an in-place twin. Only these may carry a mark.
Writes node_functional_writes(Arena *arena, const Graph *g, NodeId id);

// Whether it advances a generator. Attention without dropout does not; OP_SEEDED ops do not.
bool node_is_random(const Graph *g, NodeId id);
// Whether it must run exactly once and in order, even if nothing uses its result: it writes an
// operand, has an effect, communicates, is unknown, or has a subgraph that does. Random draws are
// not counted here.
bool node_has_effect(const Graph *g, NodeId id);
// Whether an operand's storage offset, or the memory around its elements, may matter to it or to
// one of its subgraphs.
bool node_addresses_storage(const Graph *g, NodeId id);
// Whether it reads the elements of its operand at `slot`. Views, getitem, size queries, *_like
// factories and the destination of `copy` and `copy_` do not.
bool node_reads(const Graph *g, NodeId id, uint32_t slot);
