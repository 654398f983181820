// The parser of PyTorch's operator schemas.
#pragma once

#include "ir/op.h"

// Reads "(Tensor(a!) x, float by=1.) -> ()" into the op's params and results. The op is unchanged
// if the text is malformed.
bool schema_parse(Context *ctx, const char *signature, Op *op);
