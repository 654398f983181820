// Translates between the public API's graphopt_value and the IR's Value.
#pragma once

#include "graphopt/pass.h"
#include "ir/graph.h"

// `v` has VALUE_NODE for operands, and must outlast the result.
graphopt_value value_export(Arena *arena, const Value *v);

// Sorts `arguments` into a list and a dict of keywords, and checks them against the op's schema.
// Returns NULL, or what is wrong with them.
const char *call_import(Context *ctx, const Op *op, const graphopt_value *arguments, uint32_t count,
                        Value *args, Value *kwargs);
