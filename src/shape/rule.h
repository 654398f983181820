// What the inference rules share. A rule describes an op's results as far as its operands allow;
// the driver then fills what the dump left out with that, and keeps what the dump states.
#pragma once

#include "ir/module.h"
#include "support/limits.h"

typedef enum Arrangement {
    STRIDES_UNKNOWN,
    STRIDES_CONTIGUOUS,
    STRIDES_ORDERED, // dense, in `order`
    STRIDES_GIVEN,
} Arrangement;

// A partly known tensor. A zeroed one is unknown in every way, and newly allocated.
typedef struct PartialTensor {
    const Dtype *dtype;
    bool shaped; // `rank` is known; a size may still be DIM_UNKNOWN
    uint32_t rank;
    Dim sizes[LIMIT_RANK];
    Arrangement arrangement;
    uint8_t order[LIMIT_RANK]; // of the dimensions, outermost first
    Dim strides[LIMIT_RANK];
    Dim offset;
    Str device;      // NULL for that of the operands
    bool impossible; // the sizes that it comes from do not fit
} PartialTensor;

// The node whose results are being inferred.
typedef struct RuleCall {
    Context *ctx;
    Arena *arena;
    const Graph *g;
    NodeId id;
    const Node *node;
    int variant; // from the rule's row

    // By position. Each starts as the dump's annotation, or NULL.
    VEC(const Type *) results;
    uint64_t *budget;  // of list items, so that absurd sizes cannot take all memory
    bool contradicted; // an annotation disagrees with the rule, so the op has since changed
    bool impossible;   // PyTorch would raise on operands of these sizes
} RuleCall;

typedef struct Rule {
    const char *names; // briefs of ATen and prims ops, or whole packets, each followed by a space
    void (*apply)(RuleCall *s);
    int variant;
} Rule;

// Tables end with a zeroed row.
extern const Rule scalar_rules[], pointwise_rules[], factory_rules[], reduction_rules[],
    indexing_rules[], network_rules[], wrapper_rules[];
// For ops that no table names.
void infer_pointwise(RuleCall *s);
void infer_view(RuleCall *s);
void infer_pieces(RuleCall *s); // split, chunk, unbind

// Results.
bool reserve_results(RuleCall *s, int64_t count); // makes it a list of at least that many
void yield(RuleCall *s, uint32_t index, const PartialTensor *tensor);
void yield_type(RuleCall *s, uint32_t index, const Type *type);
// `stated` with its gaps filled from `tensor`. NULL if too little is known to make a type.
const Type *complete_type(Context *ctx, const Type *stated, const PartialTensor *tensor,
                          Str device);
// The device that the node's arguments put its results on, or NULL.
Str result_device(const RuleCall *s);

// Arguments. The types are NULL for anything but a tensor.
const Type *tensor_value(const RuleCall *s, const Value *v);
const Type *tensor_at(const RuleCall *s, uint32_t param);
const Type *tensor_named(const RuleCall *s, const char *name);
Dim dim_named(const RuleCall *s, const char *name);
bool flag_named(const RuleCall *s, const char *name);
const Dtype *dtype_argument(const RuleCall *s, const char *name, const Dtype *fallback);
// Element `i` of a list of sizes that may have one entry for all; `fallback` if it is empty.
Dim dim_item(const RuleCall *s, const char *name, uint32_t i, Dim fallback);
// The dimension that `v` names, counted from the end if negative; -1 if there is none.
int axis_of(const Value *v, uint32_t rank);

// Tensors. Each accepts a NULL type.
PartialTensor tensor_exactly(const Type *type);                  // the same storage and layout
PartialTensor tensor_contiguous(const Type *type);               // of its dtype and sizes
PartialTensor tensor_preserving(Context *ctx, const Type *type); // as clone lays it out
PartialTensor tensor_sized(const RuleCall *s, const Value *sizes, const Dtype *dtype); // contiguous
void tensor_append(PartialTensor *t, Dim size); // unshapes it beyond LIMIT_RANK

// strides.c
// Gives `t` the order of a pointwise op's result. The operands broadcast to its sizes.
void order_like(Context *ctx, PartialTensor *t, const Type *const *operands, uint32_t count);
// Channels-last if any of them is, as convolution and pooling choose; else contiguous.
void order_by_format(Context *ctx, PartialTensor *t, const Type *const *operands, uint32_t count);
void order_channels_last(PartialTensor *t);
bool is_in_order(Context *ctx, const Type *type); // contiguous, but for gaps and broadcasts
// Applies a memory_format argument other than preserve_format.
void apply_memory_format(const RuleCall *s, PartialTensor *t);
bool is_channels_last_like(Context *ctx, const Type *type);

// pointwise.c
const Dtype *promote(const Dtype *a, const Dtype *b);
const Dtype *real_dtype(const Dtype *dtype);
void broadcast_into(PartialTensor *t, const Type *type);
// The dtype that a Python number stands for; NULL for anything else.
const Dtype *scalar_dtype(const RuleCall *s, const Value *v);
