// Operators: their schemas, and what graphopt knows of them.
//
// Names are as after "torch.ops.": "aten.mm.default", "higher_order.cond". Python's own operators
// are "operator.add", other callables "py.math.ceil", method and module calls "method.view" and
// "module.fc1". Three more make the graph's frame: "input", "attr" and "output".
#pragma once

#include "ir/schema.h"

// The ops that analyses treat one by one. A code covers all overloads, unless noted.
typedef enum OpCode {
    OP_OTHER,
    OP_INPUT,
    OP_ATTR,
    OP_OUTPUT,
    OP_GETITEM,

    // Views. The *_copy forms are OP_OTHER.
    OP_ALIAS, // also detach, lift_fresh, view_of
    OP_VIEW,  // also _unsafe_view; not view.dtype
    OP_VIEW_DTYPE,
    OP_RESHAPE, // a view if the strides allow
    OP_PERMUTE,
    OP_TRANSPOSE,
    OP_T,
    OP_EXPAND,
    OP_SQUEEZE,
    OP_UNSQUEEZE,
    OP_SLICE,
    OP_NARROW,
    OP_SELECT,
    OP_DIAGONAL,
    OP_AS_STRIDED,
    OP_UNFOLD,
    OP_SPLIT, // also split_with_sizes and the unsafe forms
    OP_CHUNK,
    OP_UNBIND,
    OP_VIEW_AS_REAL,
    OP_VIEW_AS_COMPLEX,

    OP_CLONE,
    OP_COPY,  // functional
    OP_COPY_, // mutating
    OP_CAST,  // prims.convert_element_type, aten._to_copy
    OP_CAT,
    OP_SLICE_SCATTER,
    OP_SELECT_SCATTER,
    OP_DIAGONAL_SCATTER,
    OP_AS_STRIDED_SCATTER,

    OP_TRITON_FUNCTIONAL,
    OP_TRITON_MUTATION,
    OP_AUTO_FUNCTIONALIZED,
    OP_AUTO_FUNCTIONALIZED_V2,
    OP_WITH_EFFECTS,
    OP_WAIT, // wait_tensor: returns its operand
} OpCode;

typedef enum OpFlag {
    OP_KNOWN = 1 << 0,      // in the table, or given a schema. An op without it may do anything
    OP_CUSTOM = 1 << 1,     // not in the table
    OP_IS_VIEW = 1 << 2,    // its results alias its first operand, and it reads no element
    OP_MAY_ALIAS = 1 << 3,  // may return any operand's storage, or a copy: reshape, to
    OP_MUTATES = 1 << 4,    // writes an operand: see node_writes
    OP_RANDOM = 1 << 5,     // may draw from a generator: see node_is_random
    OP_SEEDED = 1 << 6,     // inductor_random and the like: pure in their seed once compiled
    OP_EFFECT = 1 << 7,     // assertions, printing, with_effects: runs once even if unused
    OP_COLLECTIVE = 1 << 8, // also wait_tensor
    OP_HIGHER_ORDER = 1 << 9,
    OP_POINTWISE = 1 << 10,
    OP_REDUCTION = 1 << 11,
    OP_FUSIBLE = 1 << 12,        // cheap, and Inductor fuses it into its users
    OP_FACTORY = 1 << 13,        // reads no element of any operand: full, zeros_like, iota
    OP_UNINITIALIZED = 1 << 14,  // empty and its kin
    OP_SCALAR = 1 << 15,         // Python arithmetic, when its operands are symbolic scalars
    OP_METADATA = 1 << 16,       // reads only sizes, strides or offsets: sym_size
    OP_DATA_DEPENDENT = 1 << 17, // its result's shape or value comes from elements: nonzero, item
    OP_RESHAPES_IN_PLACE = 1 << 18, // changes its operand's metadata: t_, set_, resize_
    OP_KEEPS_STATISTICS = 1 << 19,  // writes running_mean and running_var, unknown to its schema
    // The values that it returns, or whether it raises, depend on an operand's strides: stride,
    // is_contiguous, and every op with the next flag.
    OP_READS_STRIDES = 1 << 20,
    // It addresses an operand's storage, so the offset and the memory around the elements matter
    // too: as_strided, _reshape_alias, resize, storage_offset.
    OP_READS_STORAGE = 1 << 21,
    // It may free or reallocate the storage that it writes: resize_, resize_storage_bytes_. These
    // have OP_RESHAPES_IN_PLACE too.
    OP_RESIZES_STORAGE = 1 << 22,
    // A view that may read its elements conjugated or negated: _conj, _neg_view, mH.
    OP_FLIPS_BIT = 1 << 23,
    // It tells a tensor with a conjugate or negative bit from one with equal values: is_conj.
    OP_READS_BITS = 1 << 24,
    OP_NEEDS_ALIGNMENT = 1 << 25, // its GPU kernel refuses operands that are not 16-byte aligned
    OP_DISPUTED = 1 << 26,        // it was given two schemas, which differ in what it does
    OP_PYTHON = 1 << 27, // a Python function, method, module or operator, and no op of PyTorch's
    // It copies its first operand in order to write some of the elements: index_put, scatter.
    OP_WRITES_PART = 1 << 28,
} OpFlag;

// What Inductor does with an op, beyond OP_FUSIBLE.
typedef enum InductorFlag {
    INDUCTOR_POINTWISE = 1 << 0, // it generates a loop that can fuse, though the op is not cheap
    INDUCTOR_REDUCTION = 1 << 1, // the same with a reduction or a scan
    INDUCTOR_DRAW = 1 << 2,      // a random op that becomes pointwise code over a seed
    INDUCTOR_SCATTER = 1 << 3,   // its kernel computes the source and the index while it stores
    INDUCTOR_COPIES = 1 << 4,    // it copies the first operand, and never fuses that copy away
    INDUCTOR_FOREACH = 1 << 5,   // a foreach op whose in-place twin it can compile
} InductorFlag;

// How a higher-order op runs its subgraphs, whose inputs are its last arguments.
typedef enum OpControl {
    CONTROL_UNKNOWN,
    CONTROL_CALL,  // it runs one of them once, and returns its outputs: cond, invoke_subgraph
    CONTROL_LOOP,  // it feeds the outputs back in: while_loop, scan
    CONTROL_STACK, // it stacks or reduces the outputs: map, flex_attention
} OpControl;

// Which formula counts an op's FLOPs.
typedef enum OpCost {
    COST_NONE,
    COST_MATMUL,         // mm, bmm, _scaled_mm, _int_mm: the first two operands
    COST_ADD_MATMUL,     // addmm, baddbmm: the second and third
    COST_GROUPED_MATMUL, // _grouped_mm, _foreach_mm: the first two operands
    COST_LINEAR, // linear, matmul, packed weights: each result sums over the first's last dimension
    COST_SPARSE_MATMUL, // 2:4 sparse by dense
    COST_RECURRENT,     // every step of the first operand meets every weight
    COST_CONVOLUTION,
    COST_CONVOLUTION_BACKWARD,
    COST_ATTENTION,          // query, key, value first
    COST_ATTENTION_BACKWARD, // grad, query, key, value first
} OpCost;

typedef struct Op {
    Str name;       // "aten.add.Tensor"
    Str packet;     // without the overload: "aten.add"
    Str brief;      // without the namespace too: "add"
    uint32_t index; // dense, below ctx->ops.count
    OpCode code;
    uint32_t flags; // OpFlag bits
    OpCost cost;
    OpControl control;
    uint32_t inductor;        // InductorFlag bits
    const char *inplace_twin; // the name of the op that writes its first operand instead, or NULL
    Str schema;               // NULL if it has none; then there are no params or results
    uint32_t n_params, n_results;
    const Param *params, *results;
    Str extra; // JSON members that this version does not know
} Op;

// Never NULL: a name outside the table gives an op without OP_KNOWN.
const Op *op_get(Context *ctx, const char *name);
const Op *op_get_n(Context *ctx, const char *name, size_t length);
const Op *op_named(Context *ctx, Str key);

// Gives an op a schema in PyTorch's syntax, "demo::scale_(Tensor(a!) x, float by) -> ()", and more
// flags. Nodes that already use the op see the change. NULL if the schema is malformed.
const Op *op_declare(Context *ctx, const char *schema, uint32_t flags);

static inline bool op_has(const Op *op, uint32_t any_of_flags) {
    return (op->flags & any_of_flags) != 0;
}

static inline bool op_is_scatter(const Op *op) {
    return op->code == OP_SLICE_SCATTER || op->code == OP_SELECT_SCATTER ||
           op->code == OP_DIAGONAL_SCATTER || op->code == OP_AS_STRIDED_SCATTER;
}

// A view, or a reshape, which is one where the strides allow.
static inline bool op_may_view(const Op *op) {
    return op_has(op, OP_IS_VIEW) || op->code == OP_RESHAPE;
}

// False only if no node of this op writes an operand.
static inline bool op_may_write(const Op *op) {
    return !op_has(op, OP_KNOWN) || op_has(op, OP_MUTATES | OP_HIGHER_ORDER | OP_RESHAPES_IN_PLACE);
}

// A Triton launch, auto_functionalized or with_effects: see ir/call.h.
static inline bool op_wraps_call(const Op *op) {
    return op_has(op, OP_HIGHER_ORDER) && op->code != OP_OTHER;
}

// Any other higher-order op.
static inline bool op_has_subgraphs(const Op *op) {
    return op_has(op, OP_HIGHER_ORDER) && op->code == OP_OTHER;
}

// A wrapper that clones what the call writes, and returns the clones.
static inline bool op_clones_to_write(const Op *op) {
    return op->code == OP_TRITON_FUNCTIONAL || op->code == OP_AUTO_FUNCTIONALIZED ||
           op->code == OP_AUTO_FUNCTIONALIZED_V2;
}

// Whether a result may share memory with an operand, though it is no view. A custom op's may not,
// unless its schema says so.
bool op_may_alias(const Op *op);

// Whether the op, or its packet, has this name.
static inline bool op_is(const Op *op, const char *name) {
    return text_is(op->packet, name) || text_is(op->name, name);
}

int op_param_index(const Op *op, const char *name); // -1 if it has none of that name
