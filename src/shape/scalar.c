// Symbolic scalars: size queries, and Python's arithmetic on them.
#include "shape/rule.h"

static void yield_scalar(RuleCall *s, TypeKind kind, Dim value) {
    yield_type(s, 0, type_scalar(s->ctx, kind, value));
}

enum { SIZE, STRIDE, NUMEL, OFFSET };

static void query(RuleCall *s) {
    const Type *type = tensor_at(s, 0);
    int d = type ? axis_of(node_param(s->node, 1), type->rank) : -1;
    Dim value = DIM_UNKNOWN;
    if (s->variant <= STRIDE && !node_param(s->node, 1))
        return;
    if (d >= 0 && (s->variant == SIZE || (s->variant == STRIDE && type->strides)))
        value = (s->variant == SIZE ? type->sizes : type->strides)[d];
    else if (type && s->variant >= NUMEL)
        value = s->variant == NUMEL ? type_numel(s->ctx, type) : type->offset;
    yield_scalar(s, TYPE_INT, value);
}

static TypeKind kind_of(const Dtype *dtype) {
    return dtype->kind == DTYPE_BOOL    ? TYPE_BOOL
           : dtype->kind == DTYPE_FLOAT ? TYPE_FLOAT
                                        : TYPE_INT;
}

static void item(RuleCall *s) {
    const Type *type = tensor_at(s, 0);
    if (type && type->dtype->kind != DTYPE_COMPLEX)
        yield_scalar(s, kind_of(type->dtype), DIM_UNKNOWN);
}

// The dtype that stands for all its arguments; NULL unless they are all scalars.
static const Dtype *common_dtype(const RuleCall *s) {
    const Dtype *common = NULL;
    for (uint32_t i = 0; i < s->node->call->args.count; i++) {
        const Dtype *dtype = scalar_dtype(s, &s->node->call->args.items[i]);
        if (!dtype || dtype->kind == DTYPE_COMPLEX)
            return NULL;
        common = promote(common, dtype);
    }
    return common;
}

static Dim negate(Context *ctx, Dim a, Dim b) {
    (void)b;
    return dim_sub(ctx, 0, a);
}

static Dim power(Context *ctx, Dim base, Dim exponent) {
    Dim result = exponent >= 0 && exponent <= 8 ? 1 : DIM_UNKNOWN;
    for (Dim i = 0; result != DIM_UNKNOWN && i < exponent; i++)
        result = dim_mul(ctx, result, base);
    return result;
}

static Dim (*const operations[])(Context *, Dim, Dim) = {
    dim_add, dim_sub, dim_mul, dim_floordiv, dim_mod, dim_min, dim_max, negate, power,
};

static void arithmetic(RuleCall *s) {
    const Dtype *common = common_dtype(s);
    Dim a = node_dim(s->g, s->node, node_param(s->node, 0));
    Dim b = node_dim(s->g, s->node, node_param(s->node, 1));
    if (common && common->kind == DTYPE_FLOAT)
        yield_scalar(s, TYPE_FLOAT, DIM_UNKNOWN);
    else if (common)
        yield_scalar(s, TYPE_INT, operations[s->variant](s->ctx, a, b));
}

static void of_kind(RuleCall *s) {
    const Dtype *common = common_dtype(s);
    if (common)
        yield_scalar(s, s->variant == TYPE_UNKNOWN ? kind_of(common) : (TypeKind)s->variant,
                     DIM_UNKNOWN);
}

const Rule scalar_rules[] = {
    {"sym_size ", query, SIZE},
    {"sym_stride ", query, STRIDE},
    {"sym_numel ", query, NUMEL},
    {"sym_storage_offset ", query, OFFSET},
    {"_local_scalar_dense item ", item},
    {"operator.add ", arithmetic, 0},
    {"operator.sub ", arithmetic, 1},
    {"operator.mul ", arithmetic, 2},
    {"operator.floordiv ", arithmetic, 3},
    {"operator.mod ", arithmetic, 4},
    {"py.torch.sym_min py.min ", arithmetic, 5},
    {"py.torch.sym_max py.max ", arithmetic, 6},
    {"operator.neg ", arithmetic, 7},
    {"operator.pow ", arithmetic, 8},
    {"operator.eq operator.ne operator.lt operator.le operator.gt operator.ge operator.not_ "
     "py.torch.sym_not ",
     of_kind, TYPE_BOOL},
    {"operator.truediv py.torch.sym_float py.torch._sym_* py.math.sqrt ", of_kind, TYPE_FLOAT},
    {"py.math.ceil py.math.floor py.math.trunc py.torch.sym_int operator.lshift operator.rshift ",
     of_kind, TYPE_INT},
    {"operator.and_ operator.or_ operator.xor operator.abs operator.pos ", of_kind, TYPE_UNKNOWN},
    {0},
};
