// The node that runs its body on a few rows at a time:
//
//     higher_order.chunked(body, operands, splits, joins, rows, chunk_rows)
//
// The body is written at full size, and the node means the same as one run of it, up to rounding.
// `splits` says what a chunk gets of each operand, and `joins` how each result is put together.
// docs/chunk.md lists their values.
#pragma once

#include "ir/graph.h"

#define CHUNKED_OP "higher_order.chunked"

// A set of a tensor's dimensions, as bits.
typedef uint32_t DimSet;

typedef struct Chunked {
    const Graph *body;
    const Value *operands, *splits; // arrays, by input of the body
    const Value *joins;             // an array, by output
    const Value *rows;              // a list of sizes, whose product is the number of rows
    int64_t chunk_rows;
} Chunked;

// False for any other node, and for a call that does not have this form.
bool chunked_decode(const Graph *g, NodeId id, Chunked *loop);

static inline bool dims_have(DimSet dims, uint32_t dim) {
    return dims >> dim & 1;
}

// Whether a loop can return the node's value: a new tensor, whose strides are row-major or unknown.
bool chunked_can_return(Context *ctx, const Node *node);

// The product of the tensor's sizes in these dimensions.
Dim dims_product(Context *ctx, const Type *type, DimSet dims);
// The product of a list of sizes, in which None counts as 1.
Dim sizes_product(const Graph *g, const Node *node, const Value *sizes);
