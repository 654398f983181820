// How the rows of one of a node's tensors pass to its other operands and to its result.
//
// Rows are the elements of some dimensions, in row-major order: the same rows are dimensions 0 and
// 1 of [B, S, V], and dimension 1 of [V, B * S]. A dimension of size 1 never counts among them.
#pragma once

#include "ir/chunked.h"

typedef enum Split {
    SPLIT_NONE,      // every chunk takes all of it
    SPLIT_ROWS,      // it has the rows, in `dims`
    SPLIT_BROADCAST, // it has them once it is broadcast to the result
    SPLIT_REPEATED,  // a weight that is expanded to a batch for bmm
} Split;

typedef struct OperandPlacement {
    Split split;
    DimSet dims;
} OperandPlacement;

typedef struct Placement {
    DimSet dims;                // of the result
    const char *join;           // "sum", "mean", "max" or "min" if it reduces the rows; else NULL
    bool slices_rows;           // a slice or slice_scatter of the last of the rows' dimensions
    OperandPlacement *operands; // by slot
} Placement;

enum { PORT_RESULT = -1 };

// Places a node, given that `port`, an operand's slot or PORT_RESULT, has the rows in `dims`.
// Returns NULL, or else a clause that says why the node cannot run a few rows at a time.
const char *place_node(Arena *arena, const Graph *g, NodeId id, int port, DimSet dims,
                       Placement *placement);

// Whether it only regroups its operand's dimensions: view, squeeze and the like.
bool op_reshapes(const Op *op);
bool op_is_matmul(const Op *op);
// The type of a tensor, or of the first item of a tuple.
const Type *leading_type(const Type *type);
