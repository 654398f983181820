// Pointwise ops: broadcasting and type promotion.
#include "shape/rule.h"

typedef enum Promotion {
    AS_PROMOTED,
    TO_FLOAT,
    TO_BOOL,
    TO_REAL,
    AS_FIRST,
    TO_DOUBLE,
    TO_COMPLEX,
    TO_ANGLE
} Promotion;

enum { MOST_OPERANDS = 8, CONTIGUOUS = 1 << 8, COMPOSITE = 1 << 9, PROMOTION_MASK = 0xFF };

static int category(const Dtype *dtype) {
    static const int categories[] = {[DTYPE_BOOL] = 0,  [DTYPE_INT] = 1,     [DTYPE_UINT] = 1,
                                     [DTYPE_FLOAT] = 2, [DTYPE_COMPLEX] = 3, [DTYPE_OTHER] = 4};
    return categories[dtype->kind];
}

static const Dtype *complex_dtype(const Dtype *real) {
    return dtype_named(real->bytes == 8                 ? "complex128"
                       : text_is(real->name, "float16") ? "complex32"
                                                        : "complex64");
}

const Dtype *real_dtype(const Dtype *dtype) {
    if (!dtype || dtype->kind != DTYPE_COMPLEX)
        return dtype;
    return dtype_named(dtype->bytes == 16 ? "float64" : dtype->bytes == 8 ? "float32" : "float16");
}

const Dtype *promote(const Dtype *a, const Dtype *b) {
    if (!a || !b || a == b)
        return a ? a : b;
    if (category(a) > category(b) || (category(a) == category(b) && a->bytes > b->bytes))
        return promote(b, a);
    if (b->kind == DTYPE_COMPLEX && a->kind == DTYPE_FLOAT)
        return complex_dtype(promote(a, real_dtype(b)));
    if (category(a) < category(b) || a->bytes < b->bytes)
        return b;
    return dtype_named(a->kind == DTYPE_FLOAT ? "float32" : "int16");
}

// Scalars and tensors of no dimensions count only if they are of a higher category.
static const Dtype *promote_weakly(const Dtype *strong, const Dtype *weak) {
    if (!strong || !weak)
        return strong ? strong : weak;
    if (category(weak) <= category(strong))
        return strong;
    return strong->kind == DTYPE_FLOAT && weak->kind == DTYPE_COMPLEX ? complex_dtype(strong)
                                                                      : weak;
}

void broadcast_into(PartialTensor *t, const Type *type) {
    if (!type) {
        t->shaped = false;
        return;
    }
    if (type->rank > t->rank) {
        uint32_t added = type->rank - t->rank;
        memmove(t->sizes + added, t->sizes, t->rank * sizeof(Dim));
        for (uint32_t i = 0; i < added; i++)
            t->sizes[i] = 1;
        t->rank = type->rank;
    }
    for (uint32_t i = 0; i < type->rank; i++) {
        Dim *size = &t->sizes[t->rank - type->rank + i];
        if (*size == 1 || (type->sizes[i] > 1 && !dim_is_constant(*size)))
            *size = type->sizes[i];
        else if (*size >= 0 && type->sizes[i] >= 0 && type->sizes[i] != 1)
            t->impossible |= *size != type->sizes[i];
    }
    t->shaped &= !t->impossible;
}

const Dtype *scalar_dtype(const RuleCall *s, const Value *v) {
    NodeId operand = node_operand(s->node, v);
    TypeKind kind = operand == NO_NODE ? TYPE_UNKNOWN : s->g->nodes[operand].type->kind;
    if (!v)
        return NULL;
    if (v->kind == VALUE_BOOL || kind == TYPE_BOOL)
        return dtype_named("bool");
    if (v->kind == VALUE_INT || v->kind == VALUE_SYMBOLIC || kind == TYPE_INT)
        return dtype_named("int64");
    if (v->kind == VALUE_FLOAT || kind == TYPE_FLOAT)
        return dtype_named("float32");
    return v->kind == VALUE_COMPLEX ? dtype_named("complex64") : NULL;
}

// Scalars such as `alpha` are settings, not operands.
static bool is_operand(const Param *param) {
    static const char *const scalars[] = {"self", "other", "exponent", "min", "max", "x", "n"};
    for (size_t i = 0; i < COUNT_OF(scalars); i++)
        if (text_is(param->name, scalars[i]))
            return true;
    return param->is_tensor;
}

static const Dtype *result_dtype(const RuleCall *s, const Dtype *promoted, const Type *first) {
    const Dtype *given = dtype_argument(s, "dtype", NULL);
    Promotion promotion = (Promotion)(s->variant & PROMOTION_MASK);
    if (given || promotion == TO_BOOL)
        return given ? given : dtype_named("bool");
    if (promotion == AS_FIRST || !promoted)
        return promotion == AS_FIRST && first ? first->dtype : NULL;
    if (promotion == TO_FLOAT && category(promoted) < 2 &&
        !value_text(node_arg(s->node, "rounding_mode")))
        return dtype_named("float32");
    if (promotion == TO_DOUBLE)
        return dtype_named(promoted->kind == DTYPE_COMPLEX ? "complex128" : "float64");
    if (promotion == TO_COMPLEX)
        return complex_dtype(promoted);
    if (promotion == TO_ANGLE)
        return category(promoted) < 2 ? dtype_named("float32") : real_dtype(promoted);
    return promotion == TO_REAL ? real_dtype(promoted) : promoted;
}

void infer_pointwise(RuleCall *s) {
    const Op *op = s->node->op;
    const Type *operands[MOST_OPERANDS];
    uint32_t count = 0;
    const Dtype *strong = NULL, *weak = NULL, *scalar = NULL;
    PartialTensor t = {.shaped = true};
    for (uint32_t i = 0; i < op->n_params && count < MOST_OPERANDS; i++) {
        const Value *v = is_operand(&op->params[i]) ? node_param(s->node, i) : NULL;
        const Type *type = tensor_value(s, v);
        const Dtype *number = type ? NULL : scalar_dtype(s, v);
        scalar = promote(scalar, number);
        if (number || !v || v->kind != VALUE_OPERAND)
            continue;
        operands[count++] = type;
        broadcast_into(&t, type);
        if (type && !text_is(op->params[i].name, "condition"))
            *(type->rank ? &strong : &weak) = promote(type->rank ? strong : weak, type->dtype);
    }
    t.dtype = result_dtype(s, promote_weakly(strong, promote_weakly(weak, scalar)),
                           count ? operands[0] : NULL);
    if (s->variant & CONTIGUOUS)
        t.arrangement = STRIDES_CONTIGUOUS;
    else
        order_like(s->ctx, &t, operands, count);
    // PyTorch traces these as several steps, each of which orders its own result.
    bool composite = (s->variant & COMPOSITE) || value_text(node_arg(s->node, "rounding_mode"));
    for (uint32_t i = 0; composite && i < count; i++)
        if (!is_in_order(s->ctx, operands[i]))
            t.arrangement = STRIDES_UNKNOWN;
    yield(s, 0, &t);
    if (op_is(op, "aten.frexp") || op_is(op, "aten.native_dropout")) {
        t.dtype = dtype_named(op_is(op, "aten.frexp") ? "int32" : "bool");
        yield(s, 1, &t);
    }
}

const Rule pointwise_rules[] = {
    {"eq ne lt le gt ge isfinite isinf isnan isneginf isposinf isreal signbit logical_not ",
     infer_pointwise, TO_BOOL},
    {"logical_and logical_or logical_xor isclose ", infer_pointwise, TO_BOOL | COMPOSITE},
    {"copysign mvlgamma xlogy ldexp special_xlog1py ", infer_pointwise, TO_FLOAT | COMPOSITE},
    {"floor_divide heaviside logaddexp logaddexp2 rsub _prelu_kernel hardshrink_backward "
     "softshrink_backward log_sigmoid_forward log_sigmoid_backward ",
     infer_pointwise, AS_PROMOTED | COMPOSITE},
    {"complex polar ", infer_pointwise, TO_COMPLEX | COMPOSITE},
    {"acos acosh asin asinh atan atan2 atanh cos cosh deg2rad digamma div erf erfc erfinv "
     "exp exp2 expm1 i0 igamma igammac lgamma log log10 log1p log2 logit polygamma "
     "rad2deg reciprocal rsqrt sigmoid sin sinc sinh sqrt tan tanh true_divide special_* ",
     infer_pointwise, TO_FLOAT},
    {"abs ", infer_pointwise, TO_REAL},
    {"angle ", infer_pointwise, TO_ANGLE},
    {"float_power ", infer_pointwise, TO_DOUBLE},
    {"masked_fill ", infer_pointwise, AS_FIRST | CONTIGUOUS},
    {"native_dropout native_dropout_backward ", infer_pointwise, AS_FIRST | COMPOSITE},
    {"hardswish hardswish_backward hardsigmoid_backward hardtanh_backward "
     "leaky_relu_backward elu_backward softplus_backward mish_backward __and__ __or__ __xor__ "
     "__lshift__ __rshift__ prims.add prims.sub prims.mul ",
     infer_pointwise, AS_PROMOTED},
    {0},
};
