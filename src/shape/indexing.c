// Gathering, scattering, joining and padding.
#include "shape/rule.h"

static void gather(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(tensor_named(s, "index"));
    t.dtype = self ? self->dtype : NULL;
    yield(s, 0, &t);
}

static void index_select(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    const Type *index = tensor_named(s, "index");
    int d = axis_of(node_arg(s->node, "dim"), t.rank);
    if (d >= 0)
        t.sizes[d] = index ? type_numel(s->ctx, index) : DIM_UNKNOWN;
    yield(s, 0, &t);
}

static void embedding(RuleCall *s) {
    const Type *weight = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(tensor_at(s, 1));
    t.dtype = weight ? weight->dtype : NULL;
    tensor_append(&t, weight && weight->rank == 2 ? weight->sizes[1] : DIM_UNKNOWN);
    yield(s, 0, &t);
}

static void embedding_backward(RuleCall *s) {
    const Type *grad = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(grad);
    t.sizes[1] = t.rank ? t.sizes[t.rank - 1] : DIM_UNKNOWN;
    t.sizes[0] = dim_named(s, "num_weights");
    t.rank = 2;
    yield(s, 0, &t);
}

// The indices broadcast together. Their shape replaces the indexed dimensions if those are
// adjacent, and otherwise comes first.
static void advanced_index(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    const Value *indices = node_arg(s->node, "indices");
    PartialTensor t = {.dtype = self ? self->dtype : NULL}, picked = {.shaped = true};
    if (!self || !value_is_sequence(indices) || indices->count > self->rank) {
        yield(s, 0, &t);
        return;
    }
    uint32_t first = UINT32_MAX, last = 0, count = 0;
    bool plain = is_in_order(s->ctx, self);
    for (uint32_t d = 0; d < indices->count; d++) {
        if (indices->items[d].kind == VALUE_NONE)
            continue;
        const Type *index = tensor_value(s, &indices->items[d]);
        broadcast_into(&picked, index && index->dtype->bytes > 1 ? index : NULL);
        plain &= is_in_order(s->ctx, index);
        first = count++ ? first : d;
        last = d;
    }
    uint32_t place = last - first + 1 == count ? first : 0;
    t.shaped = picked.shaped && count;
    for (uint32_t d = 0; d < self->rank; d++) {
        for (uint32_t i = 0; d == place && i < picked.rank; i++)
            tensor_append(&t, picked.sizes[i]);
        if (d >= indices->count || indices->items[d].kind == VALUE_NONE)
            tensor_append(&t, self->sizes[d]);
    }
    t.arrangement = plain ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

// These return a changed copy of their first operand. Versions and devices lay it out differently,
// unless that operand is contiguous.
static void updated(RuleCall *s) {
    PartialTensor t = tensor_preserving(s->ctx, tensor_at(s, 0));
    if (!s->variant)
        t.arrangement = is_in_order(s->ctx, tensor_at(s, 0)) ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

static void cat(RuleCall *s) {
    const Value *list = node_param(s->node, 0);
    PartialTensor t = {.arrangement = STRIDES_CONTIGUOUS};
    bool known = value_is_sequence(list), channels_last = known, strided = true;
    for (uint32_t i = 0; known && i < list->count; i++) {
        const Type *part = tensor_value(s, &list->items[i]);
        if (!(known = part))
            break;
        const Dtype *dtype = promote(t.dtype, part->dtype);
        int d = axis_of(node_param(s->node, 1), part->rank);
        channels_last &= is_channels_last_like(s->ctx, part);
        strided &= part->strides || part->rank < 4;
        if (part->rank == 1 && part->sizes[0] == 0 && (t.shaped || i + 1 < list->count)) {
            // An empty vector joins anything.
        } else if (d < 0 || (t.shaped && t.rank != part->rank)) {
            known = false;
        } else if (t.shaped) {
            for (uint32_t e = 0; e < t.rank; e++)
                t.impossible |= e != (uint32_t)d && t.sizes[e] >= 0 && part->sizes[e] >= 0 &&
                                t.sizes[e] != part->sizes[e];
            t.sizes[d] = dim_add(s->ctx, t.sizes[d], part->sizes[d]);
        } else {
            t = tensor_contiguous(part);
        }
        t.dtype = dtype;
    }
    t.shaped &= known;
    if (!known || !strided)
        t.arrangement = STRIDES_UNKNOWN;
    else if (channels_last)
        order_channels_last(&t);
    yield(s, 0, &t);
}

static void stack(RuleCall *s) {
    const Value *list = node_param(s->node, 0);
    PartialTensor t = tensor_contiguous(tensor_value(s, value_at(list, 0)));
    for (uint32_t i = 1; t.shaped && i < list->count; i++) {
        const Type *part = tensor_value(s, &list->items[i]);
        t.dtype = part ? promote(t.dtype, part->dtype) : t.dtype;
    }
    tensor_append(&t, 1);
    int d = axis_of(node_param(s->node, 1), t.rank);
    if (t.shaped && d >= 0) {
        memmove(t.sizes + d + 1, t.sizes + d, (t.rank - 1 - (uint32_t)d) * sizeof(Dim));
        t.sizes[d] = list->count;
    }
    t.shaped &= d >= 0;
    t.arrangement = t.rank < 4 ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

static void pad(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    const Value *pads = node_param(s->node, 1);
    PartialTensor t = tensor_contiguous(self);
    t.shaped &= value_is_sequence(pads) && pads->count <= 2 * t.rank;
    bool grows = false;
    for (uint32_t i = 0; t.shaped && i < pads->count; i++) {
        Dim *size = &t.sizes[t.rank - 1 - i / 2], added = node_dim(s->g, s->node, &pads->items[i]);
        *size = dim_add(s->ctx, *size, added);
        grows |= !dim_le(s->ctx, added, 0);
    }
    order_by_format(s->ctx, &t, &self, 1);
    if (!op_is(s->node->op, "aten.constant_pad_nd")) {
        t.arrangement = is_in_order(s->ctx, self) ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    } else if (!grows && self) { // a slice, then a clone
        PartialTensor order = tensor_contiguous(self);
        order_like(s->ctx, &order, &self, 1);
        t.arrangement = order.arrangement;
        memcpy(t.order, order.order, sizeof t.order);
    }
    yield(s, 0, &t);
}

static void repeat(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    PartialTensor t = tensor_sized(s, node_param(s->node, 1), self ? self->dtype : NULL);
    t.shaped &= self && self->rank <= t.rank;
    for (uint32_t i = 0; t.shaped && self && i < self->rank; i++) {
        Dim *size = &t.sizes[t.rank - self->rank + i];
        *size = dim_mul(s->ctx, *size, self->sizes[i]);
    }
    yield(s, 0, &t);
}

// The backward of a view: zeros of the base's sizes, which the second argument gives.
static void view_backward(RuleCall *s) {
    const Type *grad = tensor_at(s, 0);
    PartialTensor t = tensor_sized(s, node_param(s->node, 1), grad ? grad->dtype : NULL);
    yield(s, 0, &t);
}

const Rule indexing_rules[] = {
    {"gather take ", gather},
    {"index_select ", index_select},
    {"embedding ", embedding},
    {"embedding_dense_backward ", embedding_backward},
    {"index _unsafe_index _unsafe_masked_index ", advanced_index},
    {"index_put _unsafe_index_put ", updated, true},
    {"scatter scatter_add scatter_reduce index_add index_copy index_fill index_reduce "
     "put roll _unsafe_masked_index_put_accumulate ",
     updated, false},
    {"cat ", cat},
    {"stack ", stack},
    {"constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
     "replication_pad2d replication_pad3d ",
     pad},
    {"repeat ", repeat},
    {"slice_backward select_backward diagonal_backward unfold_backward ", view_backward},
    {0},
};
