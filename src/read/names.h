// What the readers make of the names that PyTorch prints.
#pragma once

#include "ir/op.h"
#include "read/text/document.h"

// The op for a callable's qualified name: torch.ops.aten.mm.default, _operator.mul, math.ceil.
const Op *op_from_name(Context *ctx, Line name);
const Op *op_spelled(Context *ctx, const char *name);
// The type of an attr that holds a subgraph.
const Type *subgraph_type(Context *ctx);
