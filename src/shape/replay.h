// The type of a view whose base has moved: it now has other strides, or lies at another offset.
#pragma once

#include "shape/layout.h"

// The tensor that a view, or an item of split or unbind, is a view of. Else NO_NODE.
NodeId node_viewed(const Graph *g, NodeId id);
// The same, or the operand that an in-place op or a wait returns.
NodeId node_layout_source(const Graph *g, NodeId id);

// The node's type with the strides and offset that follow from the type of its node_layout_source.
// `old_base` is the type that the source had before it moved.
const Type *replay_type(Arena *arena, const Graph *g, NodeId id, const Type *old_base);

// `type` with the strides and offset of `layout`; `type` itself if that is unknown or does not fit.
const Type *type_at_layout(Context *ctx, const Type *type, const Layout *layout);
