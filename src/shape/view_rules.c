// Views. shape/layout.h knows what each does to a layout.
#include "shape/rule.h"

#include "shape/layout.h"

// The base's layout, or a contiguous stand-in from which at least the sizes follow.
static Layout base_layout(RuleCall *s, const Type *base, bool real) {
    if (real)
        return layout_of_type(base, base->offset);
    Dim *strides = NEW(s->arena, Dim, base->rank + 1);
    contiguous_strides(s->ctx, base->rank, base->sizes, strides);
    return (Layout){base->rank, base->dtype->bytes, base->sizes, strides, DIM_UNKNOWN};
}

static PartialTensor tensor_of_layout(const Layout *layout, const Type *base, bool real) {
    PartialTensor t = {.dtype = base->dtype,
                       .shaped = layout_known(layout),
                       .offset = DIM_UNKNOWN,
                       .device = base->device};
    if (!t.shaped)
        return t;
    t.rank = layout->rank;
    for (uint32_t i = 0; i < t.rank; i++) {
        t.sizes[i] = layout->sizes[i];
        t.strides[i] = layout->strides[i];
    }
    t.arrangement = real ? STRIDES_GIVEN : STRIDES_UNKNOWN;
    t.offset = layout->offset;
    return t;
}

static const Dtype *view_dtype(const RuleCall *s, const Dtype *base) {
    switch (s->node->op->code) {
    case OP_VIEW_DTYPE:
        return dtype_argument(s, "dtype", NULL);
    case OP_VIEW_AS_REAL:
        return real_dtype(base);
    case OP_VIEW_AS_COMPLEX:
        return promote(base, dtype_named("complex32"));
    default:
        return base;
    }
}

// Tracing knew facts about symbols, such as that one is even, which the dump does not repeat.
static PartialTensor symbolic_view(RuleCall *s, const Type *base) {
    PartialTensor t = tensor_sized(s, node_param(s->node, 1), NULL);
    Dim numel = type_numel(s->ctx, base), rest = 1;
    for (uint32_t i = 0; i < t.rank; i++)
        rest = t.sizes[i] == -1 ? rest : dim_mul(s->ctx, rest, t.sizes[i]);
    for (uint32_t i = 0; i < t.rank; i++)
        t.sizes[i] = t.sizes[i] == -1 ? dim_floordiv(s->ctx, numel, rest) : t.sizes[i];
    Layout layout = layout_of_type(base, base->offset);
    t.impossible =
        t.shaped && dim_is_constant(numel) && dim_is_constant(rest) && numel > 0 && numel != rest;
    t.shaped &= !dim_is_constant(numel) || !dim_is_constant(rest);
    t.arrangement =
        t.shaped && layout_is_contiguous(s->ctx, &layout) ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    t.offset = s->node->op->code == OP_VIEW ? base->offset : DIM_UNKNOWN;
    return t;
}

void infer_view(RuleCall *s) {
    OpCode code = s->node->op->code;
    const Type *base = tensor_at(s, 0);
    PartialTensor t = {.offset = DIM_UNKNOWN};
    if (!base) {
        yield(s, 0, &t);
        return;
    }
    bool real = base->strides != NULL;
    Layout from = base_layout(s, base, real), to = layout_of_view(s->arena, s->g, s->id, &from);
    bool copies = false;
    if (real && !layout_known(&to)) {
        real = false;
        from = base_layout(s, base, real);
        to = layout_of_view(s->arena, s->g, s->id, &from);
        copies = code == OP_RESHAPE && layout_known(&to);
    }
    t = tensor_of_layout(&to, base, real || code == OP_AS_STRIDED);
    if (!t.shaped && (code == OP_VIEW || code == OP_RESHAPE))
        t = symbolic_view(s, base);
    t.dtype = view_dtype(s, base->dtype);
    if (copies) {
        t.arrangement = STRIDES_CONTIGUOUS;
        t.offset = 0;
    }
    yield(s, 0, &t);
}

// The length of every piece but perhaps the last, and how many there are.
static Dim even_pieces(RuleCall *s, Dim size, Dim *count) {
    Context *ctx = s->ctx;
    Dim length = node_dim(s->g, s->node, node_param(s->node, 1));
    if (s->node->op->code == OP_CHUNK)
        length = dim_floordiv(ctx, dim_add(ctx, size, dim_sub(ctx, length, 1)), length);
    *count = size == 0 ? 1 : dim_floordiv(ctx, dim_add(ctx, size, dim_sub(ctx, length, 1)), length);
    return length;
}

void infer_pieces(RuleCall *s) {
    Context *ctx = s->ctx;
    const Type *base = tensor_at(s, 0);
    bool unbinds = s->node->op->code == OP_UNBIND;
    int d = base ? axis_of(node_param(s->node, unbinds ? 1 : 2), base->rank) : -1;
    if (d < 0)
        return;
    const Value *lengths = node_param(s->node, 1);
    bool listed = !unbinds && value_is_sequence(lengths), real = base->strides != NULL;
    Dim size = base->sizes[d], count = listed ? lengths->count : size, start = 0;
    Dim even = unbinds || listed ? 1 : even_pieces(s, size, &count);
    reserve_results(s, count);
    Layout from = base_layout(s, base, real);
    for (uint32_t i = 0; i < s->results.count && layout_known(&from); i++) {
        Layout piece = unbinds ? layout_select(s->arena, ctx, &from, d, i) : from;
        PartialTensor t = tensor_of_layout(&piece, base, real);
        if (!unbinds) {
            t.sizes[d] = listed ? node_dim(s->g, s->node, value_at(lengths, i))
                                : dim_min(ctx, even, dim_sub(ctx, size, start));
            t.offset = dim_add(ctx, from.offset, dim_mul(ctx, start, from.strides[d]));
            start = dim_add(ctx, start, t.sizes[d]);
        }
        yield(s, i, &t);
    }
}
