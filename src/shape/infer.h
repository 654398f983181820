// The types of results, from the op and its arguments.
#pragma once

#include "ir/module.h"

// Fills in the types that a dump omits. What the dump states is never changed. It edits the
// module's graphs in place, so it is for readers only. They must have been verified.
// Each assumption is noted once at `place`, with the option that overrides it.
void infer_module(Module *module, Place place);

// Warns of the first call whose operands' sizes do not fit each other or its own annotation.
void check_sizes(const Module *module);

typedef struct Inference Inference;

Inference *inference_new(Context *ctx, Arena *arena);
// The type of node `id`, which has none yet: a tuple for an op with several results, TYPE_UNKNOWN
// if no rule can tell. `g` may be unfinished.
const Type *infer_type(Inference *in, Graph *g, NodeId id);
// The type of result `index` of a call whose operands have these types, by slot. The call's own
// annotation plays no part. NULL if its op's rule cannot tell.
const Type *infer_result(Inference *in, const Node *call, const Type *const *operands,
                         uint32_t index);
