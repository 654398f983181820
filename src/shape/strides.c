// The strides that PyTorch gives to new tensors.
#include "shape/rule.h"

#include "shape/layout.h"

// Symbolic strides are compared at their hints where nothing can be proved, as tracing does.
static int compare_dims(Context *ctx, Dim a, Dim b) {
    if (a == b)
        return 0;
    if (dim_is_constant(a) && dim_is_constant(b))
        return a < b ? -1 : 1;
    if (dim_le(ctx, a, b))
        return -1;
    if (dim_le(ctx, b, a))
        return 1;
    return dim_hint(ctx, a) < dim_hint(ctx, b) ? -1 : 1;
}

// An operand's stride along dimension `d` of the result: 0 where it is broadcast.
static Dim broadcast_stride(const PartialTensor *t, const Type *type, uint32_t d) {
    uint32_t missing = t->rank - type->rank;
    if (d < missing || (type->sizes[d - missing] == 1 && t->sizes[d] != 1))
        return 0;
    return type->strides ? type->strides[d - missing] : DIM_UNKNOWN;
}

enum { CANNOT_TELL = 2 };

// 1 if dimension `a` belongs outside `b`, -1 if inside, 0 if no operand cares. The first operand
// that varies along both decides.
static int compare_axes(Context *ctx, const PartialTensor *t, const Type *const *operands,
                        uint32_t count, uint32_t a, uint32_t b) {
    for (uint32_t i = 0; i < count; i++) {
        Dim first = broadcast_stride(t, operands[i], a);
        Dim second = broadcast_stride(t, operands[i], b);
        if (first == 0 || second == 0)
            continue;
        if (first == DIM_UNKNOWN || second == DIM_UNKNOWN)
            return t->sizes[a] == 1 || t->sizes[b] == 1 ? 0 : CANNOT_TELL;
        int order = compare_dims(ctx, first, second);
        if (order)
            return order;
        if (compare_dims(ctx, t->sizes[a], t->sizes[b]) > 0)
            return 1;
    }
    return 0;
}

static bool is_dense_in(Context *ctx, const PartialTensor *t, const Type *type,
                        const uint8_t *order) {
    Dim expected = 1;
    for (uint32_t i = t->rank; i-- > 0;) {
        uint32_t d = order ? order[i] : i;
        if (t->sizes[d] != 1 && !dim_same(broadcast_stride(t, type, d), expected))
            return false;
        expected = dim_mul(ctx, expected, t->sizes[d]);
    }
    return true;
}

static bool all_dense_in(Context *ctx, const PartialTensor *t, const Type *const *operands,
                         uint32_t count, const uint8_t *order) {
    for (uint32_t i = 0; i < count; i++)
        if (operands[i]->rank && !is_dense_in(ctx, t, operands[i], order))
            return false;
    return true;
}

void order_channels_last(PartialTensor *t) {
    t->arrangement = t->shaped && t->rank >= 3 ? STRIDES_ORDERED : STRIDES_UNKNOWN;
    for (uint32_t i = 0; i < t->rank; i++)
        t->order[i] = (uint8_t)(i == 0 ? 0 : i + 1 < t->rank ? i + 1 : 1);
}

void order_like(Context *ctx, PartialTensor *t, const Type *const *operands, uint32_t count) {
    t->arrangement = STRIDES_UNKNOWN;
    for (uint32_t i = 0; i < count; i++)
        if (!t->shaped || !operands[i] || operands[i]->rank > t->rank)
            return;
    if (t->rank < 2 || all_dense_in(ctx, t, operands, count, NULL)) {
        t->arrangement = STRIDES_CONTIGUOUS;
        return;
    }
    order_channels_last(t);
    if (t->rank == 4 && all_dense_in(ctx, t, operands, count, t->order))
        return;
    // An insertion sort from the innermost dimension, which passes over pairs that nothing orders.
    t->arrangement = STRIDES_ORDERED;
    for (uint32_t i = 0; i < t->rank; i++)
        t->order[i] = (uint8_t)i;
    for (uint32_t next = t->rank - 1; next-- > 0;)
        for (uint32_t moving = next, inner = next + 1; inner < t->rank; inner++) {
            int order = compare_axes(ctx, t, operands, count, t->order[inner], t->order[moving]);
            if (order == CANNOT_TELL)
                t->arrangement = STRIDES_UNKNOWN;
            if (order < 0)
                break;
            if (order == 0)
                continue;
            uint8_t swapped = t->order[inner];
            t->order[inner] = t->order[moving];
            t->order[moving] = swapped;
            moving = inner;
        }
}

PartialTensor tensor_preserving(Context *ctx, const Type *type) {
    PartialTensor t = tensor_exactly(type);
    t.offset = 0;
    t.device = NULL;
    Layout layout = type ? layout_of_type(type, 0) : UNKNOWN_LAYOUT;
    if (!layout_is_dense(ctx, &layout))
        order_like(ctx, &t, &type, 1);
    return t;
}

// Strides that rise from channels over the last dimensions to the batch, whether dense or not.
bool is_channels_last_like(Context *ctx, const Type *type) {
    if (!type || !type->strides || type->rank < 4 || type->rank > 5 || type->strides[1] == 0)
        return false;
    Dim least = 0;
    for (uint32_t step = 0; step < type->rank; step++) {
        uint32_t d = step == 0 ? 1 : step + 1 == type->rank ? 0 : type->rank - step;
        if (type->sizes[d] == 0 || compare_dims(ctx, type->strides[d], least) < 0 ||
            (d == 0 && least == type->strides[1]))
            return false;
        least = dim_mul(ctx, type->strides[d], type->sizes[d]);
    }
    return true;
}

void order_by_format(Context *ctx, PartialTensor *t, const Type *const *operands, uint32_t count) {
    t->arrangement = STRIDES_CONTIGUOUS;
    for (uint32_t i = 0; i < count; i++) {
        if (is_channels_last_like(ctx, operands[i])) {
            order_channels_last(t);
            return;
        }
        if (!operands[i] || (!operands[i]->strides && operands[i]->rank >= 4))
            t->arrangement = STRIDES_UNKNOWN;
    }
}

void apply_memory_format(const RuleCall *s, PartialTensor *t) {
    const Value *format = node_arg(s->node, "memory_format");
    if (!format || format->kind != VALUE_ENUM)
        return;
    if (text_is(format->text, "contiguous_format"))
        t->arrangement = STRIDES_CONTIGUOUS;
    else if (text_starts(format->text, "channels_last"))
        order_channels_last(t);
}

bool is_in_order(Context *ctx, const Type *type) {
    PartialTensor order = tensor_contiguous(type), *t = &order;
    order_like(ctx, t, &type, 1);
    int last = -1;
    for (uint32_t i = 0; t->arrangement == STRIDES_ORDERED && i < t->rank; i++) {
        if (t->sizes[t->order[i]] == 1)
            continue;
        if (t->order[i] < last)
            return false;
        last = t->order[i];
    }
    return t->arrangement == STRIDES_CONTIGUOUS || t->arrangement == STRIDES_ORDERED;
}
