// A rule's access to its node's arguments and results.
#include "shape/rule.h"

const Type *tensor_value(const RuleCall *s, const Value *v) {
    NodeId operand = node_operand(s->node, v);
    const Type *type = operand == NO_NODE ? NULL : s->g->nodes[operand].type;
    return type && type_is_tensor(type) ? type : NULL;
}

const Type *tensor_at(const RuleCall *s, uint32_t param) {
    return tensor_value(s, node_param(s->node, param));
}

const Type *tensor_named(const RuleCall *s, const char *name) {
    return tensor_value(s, node_arg(s->node, name));
}

Dim dim_named(const RuleCall *s, const char *name) {
    return node_dim(s->g, s->node, node_arg(s->node, name));
}

bool flag_named(const RuleCall *s, const char *name) {
    return value_int(node_arg(s->node, name), 0) != 0;
}

const Dtype *dtype_argument(const RuleCall *s, const char *name, const Dtype *fallback) {
    const Value *v = node_arg(s->node, name);
    return v && v->kind == VALUE_DTYPE ? v->dtype : fallback;
}

Dim dim_item(const RuleCall *s, const char *name, uint32_t i, Dim fallback) {
    const Value *v = node_arg(s->node, name);
    if (!v || v->kind == VALUE_NONE || (value_is_sequence(v) && !v->count))
        return fallback;
    return node_dim(s->g, s->node, value_is_sequence(v) ? value_at(v, v->count == 1 ? 0 : i) : v);
}

int axis_of(const Value *v, uint32_t rank) {
    int64_t dim = value_int(v, INT64_MAX), count = rank;
    return dim < -count || dim >= count ? -1 : (int)(dim < 0 ? dim + count : dim);
}

PartialTensor tensor_contiguous(const Type *type) {
    PartialTensor t = {.arrangement = STRIDES_CONTIGUOUS};
    if (!type)
        return t;
    t.dtype = type->dtype;
    t.shaped = true;
    for (t.rank = 0; t.rank < type->rank; t.rank++)
        t.sizes[t.rank] = type->sizes[t.rank];
    return t;
}

PartialTensor tensor_exactly(const Type *type) {
    PartialTensor t = tensor_contiguous(type);
    t.arrangement = type && type->strides ? STRIDES_GIVEN : STRIDES_UNKNOWN;
    t.offset = type ? type->offset : DIM_UNKNOWN;
    t.device = type ? type->device : NULL;
    for (uint32_t i = 0; t.arrangement == STRIDES_GIVEN && i < t.rank; i++)
        t.strides[i] = type->strides[i];
    return t;
}

void tensor_append(PartialTensor *t, Dim size) {
    if (t->rank < LIMIT_RANK)
        t->sizes[t->rank++] = size;
    else
        t->shaped = false;
}

PartialTensor tensor_sized(const RuleCall *s, const Value *sizes, const Dtype *dtype) {
    PartialTensor t = {
        .dtype = dtype, .shaped = value_is_sequence(sizes), .arrangement = STRIDES_CONTIGUOUS};
    for (uint32_t i = 0; t.shaped && i < sizes->count; i++)
        tensor_append(&t, node_dim(s->g, s->node, &sizes->items[i]));
    return t;
}

Str result_device(const RuleCall *s) {
    const Value *given = node_arg(s->node, "device");
    if (given && (given->kind == VALUE_DEVICE || given->kind == VALUE_STRING))
        return text_is(given->text, "cuda") ? intern(s->ctx, "cuda:0") : given->text;
    // Scalars and indices may stay on the CPU while the rest is elsewhere.
    Str device = NULL;
    bool doubtful = false;
    for (uint32_t slot = 0; slot < s->node->n_inputs; slot++) {
        const Type *type = s->g->nodes[s->node->inputs[slot]].type;
        if (type->device && !text_is(type->device, "cpu"))
            return type->device;
        device = type->device ? type->device : device;
        doubtful |= type->kind == TYPE_UNKNOWN || (type_is_tensor(type) && !type->device);
    }
    if (!device && !doubtful && op_param_index(s->node->op, "device") >= 0)
        return intern(s->ctx, "cpu");
    return doubtful ? NULL : device;
}

static bool contradicts(const Type *stated, const PartialTensor *t) {
    if (!t->shaped)
        return false;
    for (uint32_t i = 0; stated->rank == t->rank && i < t->rank; i++)
        if (stated->sizes[i] != t->sizes[i] && dim_is_constant(stated->sizes[i]) &&
            dim_is_constant(t->sizes[i]))
            return true;
    return stated->rank != t->rank;
}

static bool lay_out(Context *ctx, const PartialTensor *t, uint32_t rank, const Dim *sizes,
                    Dim *strides) {
    if (t->arrangement == STRIDES_CONTIGUOUS) {
        contiguous_strides(ctx, rank, sizes, strides);
    } else if (t->arrangement == STRIDES_UNKNOWN || !t->shaped) {
        return rank == 0;
    } else if (t->arrangement == STRIDES_GIVEN) {
        memcpy(strides, t->strides, rank * sizeof(Dim));
    } else {
        Dim ordered[LIMIT_RANK] = {0}, steps[LIMIT_RANK];
        for (uint32_t i = 0; i < rank; i++)
            ordered[i] = sizes[t->order[i]];
        contiguous_strides(ctx, rank, ordered, steps);
        for (uint32_t i = 0; i < rank; i++)
            strides[t->order[i]] = steps[i];
    }
    for (uint32_t i = 0; i < rank; i++)
        if (strides[i] < 0 && !dim_is_symbolic(strides[i]))
            return false;
    return true;
}

// Wrong arguments must not become a type that the verifier then rejects.
static bool is_sane(Context *ctx, const Type *type) {
    bool constant = true;
    for (uint32_t i = 0; i < type->rank; i++) {
        if (type->sizes[i] < 0 && !dim_is_symbolic(type->sizes[i]))
            return false;
        constant &= type->sizes[i] >= 0 && (!type->strides || type->strides[i] >= 0);
    }
    Dim bytes = constant ? type_nbytes(ctx, type) : 0;
    Dim span = constant ? type_span_bytes(ctx, type) : 0;
    return bytes >= 0 && bytes <= LIMIT_TENSOR_BYTES && span >= 0 && span <= LIMIT_TENSOR_BYTES;
}

const Type *complete_type(Context *ctx, const Type *stated, const PartialTensor *t, Str device) {
    if (stated && (!type_is_tensor(stated) || stated->special))
        return stated;
    if (!stated && (!t->dtype || !t->shaped))
        return NULL;
    Type type = {.kind = TYPE_TENSOR,
                 .dtype = t->dtype,
                 .rank = t->rank,
                 .sizes = t->sizes,
                 .offset = DIM_UNKNOWN};
    type = stated ? *stated : type;
    bool trusted = !stated || !contradicts(stated, t);
    Dim strides[LIMIT_RANK];
    if (!type.strides && trusted && lay_out(ctx, t, type.rank, type.sizes, strides))
        type.strides = strides;
    if (type.offset == DIM_UNKNOWN && trusted &&
        (dim_is_symbolic(t->offset) || (t->offset >= 0 && t->offset <= LIMIT_TENSOR_BYTES)))
        type.offset = t->offset;
    if (!type.device)
        type.device = t->device ? t->device : device;
    if ((!stated || !stated->strides) && !is_sane(ctx, &type))
        return stated;
    return type_intern(ctx, &type);
}

bool reserve_results(RuleCall *s, int64_t count) {
    if (count < 0 || count - s->results.count > (int64_t)*s->budget)
        return false;
    for (; s->results.count < count; --*s->budget)
        VEC_PUSH(s->arena, s->results, NULL);
    return true;
}

void yield(RuleCall *s, uint32_t index, const PartialTensor *tensor) {
    if (index >= s->results.count)
        return;
    const Type *stated = s->results.items[index];
    s->impossible |= tensor->impossible;
    s->contradicted |= stated && (!type_is_tensor(stated) || contradicts(stated, tensor));
    Str device = tensor->device || (stated && stated->device) ? NULL : result_device(s);
    s->results.items[index] = complete_type(s->ctx, stated, tensor, device);
}

void yield_type(RuleCall *s, uint32_t index, const Type *type) {
    if (type && type_is_tensor(type) && !type->special) {
        PartialTensor t = tensor_exactly(type);
        yield(s, index, &t);
    } else if (type && type->kind != TYPE_UNKNOWN && index < s->results.count &&
               !s->results.items[index]) {
        s->results.items[index] = type;
    }
}
