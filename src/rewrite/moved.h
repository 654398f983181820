// Rewriting a graph in which some tensors now lie in another's storage.
#pragma once

#include "ir/rewrite.h"
#include "shape/layout.h"

// `type` with the strides and offset of `layout`; `type` itself if that is unknown or does not fit.
const Type *type_at_layout(Context *ctx, const Type *type, const Layout *layout);

// The tensor that a view, or an item of split or unbind, is a view of. Else NO_NODE.
NodeId node_viewed(const Graph *g, NodeId id);

// rewrite_copy, but a view of a tensor that has moved gets its new strides and offset.
NodeId rewrite_moved(Arena *arena, Rewriter *r, NodeId id);

// The finished r->to without the nodes that lost their last user. What was dead before stays.
// Marks are dropped if anything goes.
Graph *rewrite_drop_orphans(Arena *arena, const Rewriter *r);
