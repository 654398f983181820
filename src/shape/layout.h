// Where a tensor's elements lie in its storage, and what views do to that.
#pragma once

#include "ir/call.h"

// Strides and offset count elements of `width` bytes. The arrays are immutable and may be shared.
typedef struct Layout {
    uint32_t rank;
    uint32_t width; // 0 if the layout is unknown; then nothing else is set
    const Dim *sizes, *strides;
    Dim offset; // may be DIM_UNKNOWN on its own
} Layout;

#define UNKNOWN_LAYOUT ((Layout){0})

static inline bool layout_known(const Layout *layout) {
    return layout->width != 0;
}

// Unknown unless the type is a plain tensor with strides.
Layout layout_of_type(const Type *type, Dim offset);

// The layout of view `id` (an op with a view's OpCode, or a getitem of split, chunk or unbind) if
// the viewed tensor had layout `base`. Computed from the arguments, not from the node's own type,
// so it also answers for a base that has moved. Unknown if the view is impossible or not modelled.
Layout layout_of_view(Arena *arena, const Graph *g, NodeId id, const Layout *base);
// The part of `base` that a slice_, select_, diagonal_ or as_strided_scatter replaces.
Layout layout_of_scatter(Arena *arena, const Graph *g, NodeId id, const Layout *base);
// The same with its source's sizes, which the tracer's guards may have simplified.
Layout layout_of_scattered(Arena *arena, const Graph *g, NodeId id, const Layout *base);
// The view that auto_functionalized_v2 passes for an argument, if its base had this layout.
Layout layout_of_base_view(Arena *arena, const Graph *g, NodeId id, const BaseView *view,
                           const Layout *base);

// The primitive behind aten.select.
Layout layout_select(Arena *arena, Context *ctx, const Layout *base, int64_t dim, Dim index);

// Every answer below is "provably": false may mean "cannot tell".
// The same elements in the same order. Strides of dimensions of size 1 do not matter.
bool layout_same(const Layout *a, const Layout *b);
bool layout_is_contiguous(Context *ctx, const Layout *layout);
bool layout_is_dense(Context *ctx, const Layout *layout);     // contiguous once permuted
bool layout_is_injective(Context *ctx, const Layout *layout); // no two elements share an address
bool layout_disjoint(Context *ctx, const Layout *a, const Layout *b); // in one storage
bool layout_covers(Context *ctx, const Layout *outer, const Layout *inner);
// The number of elements from the first to the last, both included.
Dim layout_span(Context *ctx, const Layout *layout);
