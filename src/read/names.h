// What the readers make of the names that PyTorch prints.
#pragma once

#include "ir/op.h"
#include "read/text/document.h"

// The op for a callable's qualified name: torch.ops.aten.mm.default, _operator.mul, math.ceil.
const Op *op_from_name(Context *ctx, Line name);
const Op *op_spelled(Context *ctx, const char *name);
// The type of an attr that holds a subgraph.
const Type *subgraph_type(Context *ctx);
// Whether it can be the name of a device, a layout or an op that is an argument: cuda:0, aten.mm.
bool is_dotted_name(const char *text, size_t length);
// An integer from 2**63 to 2**64 - 1, which PyTorch takes as a scalar. It is no size or index, so
// it is kept as an opaque value of its digits. False for any other text.
bool unsigned_from_text(Context *ctx, const char *text, size_t length, Value *value);
