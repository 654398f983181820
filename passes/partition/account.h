// What a pair of halves saves, recomputes and holds at its peak, whoever partitioned them.
#pragma once

#include "ir/module.h"
#include "target/memory.h"

// A tensor that passes from the forward to the backward.
typedef struct SavedTensor {
    const Node *node;  // in the forward
    const Node *owner; // the first tensor in its storage
    int64_t bytes;     // of its storage; 0 if that is an input's, or is counted with another
    bool is_input;     // it lies in an input or a constant
} SavedTensor;

// The saved bytes of one module, one source line, or one kind of tensor.
typedef struct Share {
    const Node *first;
    int64_t bytes;
    uint32_t tensors;
} Share;

typedef VEC(Share) Shares;

typedef struct OpCount {
    const Op *op;
    uint32_t count;
} OpCount;

typedef struct Account {
    const Graph *forward, *backward;
    VEC(SavedTensor) saved;
    uint32_t saved_inputs, saved_scalars;
    int64_t saved_bytes, offloaded_bytes; // on the device, and in host memory
    uint32_t offloaded_tensors;
    Shares by_module, by_source; // largest first, as are the two below
    Shares by_kind;              // tensors of one op, type and source line: a layer's and its twins
    VEC(OpCount) recomputed_ops;
    uint32_t recomputed_nodes;
    int64_t recomputed_flops, forward_flops;
    int64_t recomputed_traffic; // the bytes that those nodes would move if nothing were fused
    Timeline timeline;          // with the effect of marks, so perhaps of other graphs than these
} Account;

// A node counts as recomputed if both halves have one of its name.
Account account_halves(Arena *arena, const Graph *forward, const Graph *backward);
void shares_sort(Shares *shares); // largest first
// Adds the report's keys to the dict `figures`.
void account_figures(const Account *account, Value *figures);
// A few lines: the totals, what is recomputed, and the largest saved tensors.
void account_summary(Buf *out, const Account *account);
