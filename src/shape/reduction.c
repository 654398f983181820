// Reductions, scans and sorting.
#include "shape/rule.h"

typedef enum Accumulator { KEEPS, WIDENS, GIVES_INDEX, GIVES_BOOL, GIVES_REAL } Accumulator;

static const Dtype *accumulated(const RuleCall *s, const Dtype *dtype) {
    switch ((Accumulator)s->variant) {
    case WIDENS:
        return dtype && dtype->kind <= DTYPE_UINT ? dtype_named("int64") : dtype;
    case GIVES_INDEX:
        return dtype_named("int64");
    case GIVES_BOOL:
        return dtype == dtype_named("uint8") ? dtype : dtype_named("bool");
    case GIVES_REAL:
        return real_dtype(dtype);
    default:
        return dtype;
    }
}

// No dimensions at all mean every one.
static uint64_t reduced_axes(const RuleCall *s, PartialTensor *t) {
    const Value *dims = node_arg(s->node, "dim");
    dims = dims ? dims : node_arg(s->node, "dims");
    if (!dims || dims->kind == VALUE_NONE || (value_is_sequence(dims) && !dims->count))
        return value_is_sequence(dims) && s->variant == GIVES_BOOL ? 0 : UINT64_MAX;
    uint64_t axes = 0;
    for (uint32_t i = 0; t->rank && i < (value_is_sequence(dims) ? dims->count : 1); i++) {
        int d = axis_of(value_is_sequence(dims) ? &dims->items[i] : dims, t->rank);
        t->shaped &= d >= 0;
        axes |= d < 0 ? 0 : (uint64_t)1 << d;
    }
    return axes;
}

static void reduce(RuleCall *s) {
    const Op *op = s->node->op;
    if (op_has(op, OP_POINTWISE) || op_param_index(op, "other") >= 0) {
        infer_pointwise(s);
        return;
    }
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    const Dtype *dtype = t.dtype;
    uint64_t axes = reduced_axes(s, &t);
    bool keeps = flag_named(s, "keepdim") || text_is(op->brief, "prepare_softmax_online");
    uint32_t rank = t.rank;
    t.rank = 0;
    for (uint32_t d = 0; d < rank; d++)
        if (!(axes >> d & 1) || keeps)
            tensor_append(&t, axes >> d & 1 ? 1 : t.sizes[d]);
    t.dtype = dtype_argument(s, "dtype", accumulated(s, dtype));
    yield(s, 0, &t);
    bool indices = op->n_results == 2 && text_is(op->results[1].name, "indices");
    t.dtype = indices ? dtype_named("int64") : dtype;
    yield(s, 1, &t);
}

static void scan(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    t.dtype =
        flag_named(s, "half_to_float")
            ? dtype_named("float32")
            : dtype_argument(s, "input_dtype", dtype_argument(s, "dtype", accumulated(s, t.dtype)));
    if (strstr(s->node->op->brief, "backward") && !is_in_order(s->ctx, tensor_at(s, 0)))
        t.arrangement = STRIDES_UNKNOWN;
    yield(s, 0, &t);
    t.dtype = dtype_named("int64");
    yield(s, 1, &t);
}

static void sort(RuleCall *s) {
    PartialTensor t = tensor_preserving(s->ctx, tensor_at(s, 0));
    int d = axis_of(node_arg(s->node, "dim"), t.rank);
    if (node_arg(s->node, "k") && d >= 0) {
        t.sizes[d] = dim_named(s, "k");
        t.arrangement = STRIDES_CONTIGUOUS;
    }
    yield(s, 0, &t);
    t.dtype = dtype_named("int64");
    yield(s, 1, &t);
}

const Rule reduction_rules[] = {
    {"mean amax amin aminmax max min median nanmedian kthvalue mode xor_sum "
     "prepare_softmax_online ",
     reduce, KEEPS},
    {"sum prod nansum ", reduce, WIDENS},
    {"argmax argmin count_nonzero ", reduce, GIVES_INDEX},
    {"any all ", reduce, GIVES_BOOL},
    {"var std var_mean std_mean linalg_vector_norm norm ", reduce, GIVES_REAL},
    {"cumsum cumprod ", scan, WIDENS},
    {"cummax cummin logcumsumexp _safe_softmax _softmax _log_softmax _softmax_backward_data "
     "_log_softmax_backward_data ",
     scan, KEEPS},
    {"sort topk ", sort},
    {0},
};
