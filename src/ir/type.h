// The types of nodes. Types are interned and immutable.
#pragma once

#include "ir/dim.h"

typedef struct Dtype {
    const char *name;       // as in torch.float32
    const char *short_name; // as in a dump: f32
    uint8_t bytes;
    enum { DTYPE_BOOL, DTYPE_INT, DTYPE_UINT, DTYPE_FLOAT, DTYPE_COMPLEX, DTYPE_OTHER } kind;
} Dtype;

// By either name, or an alias such as "half". Dtypes compare with ==. NULL if unknown.
const Dtype *dtype_find(const char *name, size_t length);
const Dtype *dtype_named(const char *name);

typedef enum TypeKind {
    TYPE_UNKNOWN, // the input did not say
    TYPE_TENSOR,
    TYPE_INT, // SymInt, and so on
    TYPE_FLOAT,
    TYPE_BOOL,
    TYPE_NONE,
    TYPE_TUPLE,  // the results of a multi-output op; a dict if `keys` is set
    TYPE_OPAQUE, // a generator, a script object, a subgraph
} TypeKind;

typedef struct Type {
    TypeKind kind;
    uint32_t index; // dense; set by type_intern

    const Dtype *dtype;
    uint32_t rank; // at most LIMIT_RANK
    const Dim *sizes;
    const Dim *strides; // NULL if unknown; never NULL at rank 0
    Dim offset;         // in elements; DIM_UNKNOWN if not recorded, as in text
    Str device;         // "cpu", "cuda:0"; NULL if unknown
    Str special;        // NULL for a plain strided tensor; else "sparse_coo", "conj", "neg", ...

    Dim value; // of an INT, FLOAT or BOOL; may be DIM_UNKNOWN

    uint32_t count; // of a TUPLE
    const struct Type *const *items;
    const Str *keys;

    Str label; // what an OPAQUE is
    Str extra; // JSON members that this version does not know

    // A cache for type_span_bytes, good if `measured` is this very type and not one that it copies.
    const struct Type *measured;
    Dim span_bytes;
} Type;

// Copies the arrays. Fields that the kind does not use must be zero.
const Type *type_intern(Context *ctx, const Type *type);
const Type *type_of_kind(Context *ctx, TypeKind kind); // UNKNOWN or NONE
const Type *type_scalar(Context *ctx, TypeKind kind, Dim value);
const Type *type_tensor(Context *ctx, const Dtype *dtype, uint32_t rank, const Dim *sizes,
                        const Dim *strides, Dim offset, Str device);

static inline bool type_is_tensor(const Type *type) {
    return type->kind == TYPE_TENSOR;
}

static inline bool type_is_scalar(const Type *type) {
    return type->kind == TYPE_INT || type->kind == TYPE_FLOAT || type->kind == TYPE_BOOL;
}

void contiguous_strides(Context *ctx, uint32_t rank, const Dim *sizes, Dim *strides);
// The number of elements from the first to the last, both included.
Dim strided_span(Context *ctx, uint32_t rank, const Dim *sizes, const Dim *strides);

// These three give DIM_UNKNOWN for anything but a tensor.
Dim type_numel(Context *ctx, const Type *type);
Dim type_nbytes(Context *ctx, const Type *type); // elements times their width
// The bytes from its first element to its last: what allocating it takes. Unknown strides count as
// dense.
Dim type_span_bytes(Context *ctx, const Type *type);
// type_nbytes at the current hints; the sum over a tuple; 0 for anything else.
int64_t type_bytes_hint(const Context *ctx, const Type *type);

bool type_same_sizes(const Type *a, const Type *b); // tensors of provably equal sizes
// Provably equal dtype, device, sizes and strides. The strides of dimensions of size 1 and the
// offset are not compared.
bool type_same_layout(const Type *a, const Type *b);
// Appends the symbols in its sizes, strides, offset, value or items that `out` lacks.
void type_collect_symbols(const Context *ctx, const Type *type, Arena *arena, SymbolVec *out);

// As a dump annotates it, without the quotes: f32[4, 8][8, 1]cpu, Sym(s0 + 1).
void type_print(Buf *out, const Context *ctx, const Type *type);
// For messages: f32[4, 8].
const char *type_brief(Arena *arena, const Context *ctx, const Type *type);
