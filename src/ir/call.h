// Calls that PyTorch wraps in a higher-order op: Triton launches, auto_functionalized,
// with_effects. Only call.c knows how the wrappers spell their keywords.
#pragma once

#include "ir/graph.h"

// The op that auto_functionalized or with_effects wraps; else NULL.
const Op *node_wrapped_op(const Node *node);
// The wrapped op if there is one, else the node's own; and the argument for its parameter `index`.
const Op *node_called_op(const Node *node);
const Value *node_called_param(const Node *node, uint32_t index);

// How auto_functionalized_v2 passes a written tensor: as a view of a base that it has cloned.
typedef struct BaseView {
    Str name;             // "x", or "xs_0" in a list
    const Value *base;    // an operand among the call's bases; NULL if the argument is None
    uint32_t index;       // of the base
    OpCode code;          // OP_ALIAS, OP_SLICE or OP_AS_STRIDED
    const Value *args[3]; // dim, start, end; or size, stride, storage_offset. Each may be NULL
} BaseView;

typedef struct CallArgument {
    Str name;
    const Value *value; // NULL if it is written through `views`
    bool is_list;
    uint32_t n_views; // 1 unless it is a list
    const BaseView *views;
} CallArgument;

typedef VEC(CallArgument) CallArguments;

typedef struct DecodedCall {
    const Op *callee;
    const Value *bases;      // a list, never NULL
    CallArguments arguments; // in the wrapper's order. A list that is None has that as its value
    VEC(BaseView) views;     // of all arguments
} DecodedCall;

// For auto_functionalized, with or without _v2. Linear in the keywords.
DecodedCall call_decode(Arena *arena, Context *ctx, const Node *node);
// Whether an auto_functionalized_v2 has an OP_AS_STRIDED view.
bool call_has_strided_view(const Node *node);

// A higher-order op's positional arguments, with tuples spread out. The last are the inputs of its
// subgraphs. Returns a list.
Value call_flat_arguments(Arena *arena, const Node *node);

static inline bool node_is_launch(const Node *node) {
    return node->op->code == OP_TRITON_FUNCTIONAL || node->op->code == OP_TRITON_MUTATION;
}

// The keywords of a Triton launch.
typedef enum LaunchField {
    LAUNCH_KERNEL,    // an index into the tracing process's table of kernels
    LAUNCH_CONSTANTS, // the same for the arguments that the graph does not hold
    LAUNCH_ARGUMENTS, // a dict
    LAUNCH_CLONES,    // a functional launch's list of the arguments that it clones and writes
    LAUNCH_BASES,     // a dict, by clone: the tensor that it is a view of
    LAUNCH_WRITES,    // a mutating launch's list of written arguments. It is ours, not PyTorch's
    LAUNCH_OPTIONS,   // names the arguments that are options of the compiler
    LAUNCH_GRIDS,     // a list: one grid, or one for each autotune config
    LAUNCH_OTHER,
} LaunchField;

LaunchField launch_field(const char *keyword);
const char *launch_keyword(LaunchField field);
const Value *launch_get(const Node *launch, LaunchField field); // NULL if absent
int64_t launch_index(const Node *launch);                       // LAUNCH_KERNEL, or -1
const Value *launch_arguments(const Node *launch);              // a dict, never NULL

// Whether the keyword is an index into a process's tables, which says nothing in another process.
static inline bool launch_is_index(const char *keyword) {
    LaunchField field = launch_field(keyword);
    return field == LAUNCH_KERNEL || field == LAUNCH_CONSTANTS;
}
