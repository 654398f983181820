// Ops that make a tensor from sizes, or a copy of another.
#include "shape/rule.h"

#include "shape/layout.h"

#include <math.h>

static const Dtype *default_dtype(const RuleCall *s) {
    const Type *like = text_starts(s->node->op->brief, "new_") ? tensor_at(s, 0) : NULL;
    if (like || text_starts(s->node->op->brief, "new_"))
        return like ? like->dtype : NULL;
    if (op_is(s->node->op, "aten.full"))
        return scalar_dtype(s, node_arg(s->node, "fill_value"));
    return dtype_named(strstr(s->node->op->brief, "randint") ? "int64" : "float32");
}

static void apply_strides(const RuleCall *s, PartialTensor *t) {
    const Value *strides = node_arg(s->node, "stride");
    const Value *order = node_arg(s->node, "physical_layout");
    if (value_is_sequence(strides)) {
        t->arrangement = strides->count == t->rank ? STRIDES_GIVEN : STRIDES_UNKNOWN;
        for (uint32_t i = 0; i < t->rank; i++)
            t->strides[i] = node_dim(s->g, s->node, value_at(strides, i));
    } else if (value_is_sequence(order)) {
        uint64_t seen = 0;
        for (uint32_t i = 0; i < t->rank; i++) {
            int d = axis_of(value_at(order, i), t->rank);
            t->order[i] = (uint8_t)(d < 0 ? 0 : d);
            seen |= (uint64_t)1 << t->order[i];
        }
        t->arrangement = seen + 1 == (uint64_t)1 << t->rank ? STRIDES_ORDERED : STRIDES_UNKNOWN;
    }
}

static void sized(RuleCall *s) {
    const Value *sizes = node_arg(s->node, "size");
    sizes = sizes ? sizes : node_arg(s->node, "shape");
    PartialTensor t = tensor_sized(s, sizes, dtype_argument(s, "dtype", default_dtype(s)));
    t.shaped |= text_is(s->node->op->brief, "scalar_tensor");
    apply_strides(s, &t);
    apply_memory_format(s, &t);
    yield(s, 0, &t);
}

static void like(RuleCall *s) {
    PartialTensor t = tensor_preserving(s->ctx, tensor_at(s, 0));
    t.dtype = dtype_argument(s, "dtype", t.dtype);
    apply_strides(s, &t);
    apply_memory_format(s, &t);
    yield(s, 0, &t);
}

// The scatters and `copy` clone their operand's whole storage, unless its elements overlap.
static void same_layout(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    PartialTensor t = tensor_exactly(self);
    Layout layout = self ? layout_of_type(self, 0) : UNKNOWN_LAYOUT;
    if (layout_known(&layout) && !layout_is_injective(s->ctx, &layout))
        t = tensor_preserving(s->ctx, self);
    yield(s, 0, &t);
}

static void contiguous(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    t.dtype = dtype_argument(s, "dtype", t.dtype);
    yield(s, 0, &t);
}

static void vector(RuleCall *s, const Dtype *dtype, Dim length) {
    PartialTensor t = {.dtype = dtype_argument(s, "dtype", dtype),
                       .shaped = true,
                       .rank = 1,
                       .sizes = {length},
                       .arrangement = STRIDES_CONTIGUOUS};
    yield(s, 0, &t);
}

static void counted(RuleCall *s) {
    const Value *count = node_param(s->node, (uint32_t)s->variant);
    vector(s, dtype_named(s->variant ? "float32" : "int64"), node_dim(s->g, s->node, count));
}

static void arange(RuleCall *s) {
    Context *ctx = s->ctx;
    const Value *start = node_arg(s->node, "start"), *end = node_arg(s->node, "end");
    const Value *step = node_arg(s->node, "step");
    const Dtype *dtype =
        promote(promote(scalar_dtype(s, start), scalar_dtype(s, end)), scalar_dtype(s, step));
    if (dtype && dtype->kind == DTYPE_FLOAT) {
        double count = ceil((value_number(end, NAN) - (start ? value_number(start, NAN) : 0)) /
                            (step ? value_number(step, NAN) : 1));
        vector(s, dtype, count >= 0 && count < 1e15 ? (Dim)count : DIM_UNKNOWN);
        return;
    }
    Dim from = start ? node_dim(s->g, s->node, start) : 0;
    Dim by = step ? node_dim(s->g, s->node, step) : 1;
    Dim span = dim_sub(ctx, node_dim(s->g, s->node, end), from);
    Dim slack = dim_add(ctx, by, dim_lt(ctx, by, 0) ? 1 : -1);
    vector(s, dtype, dim_floordiv(ctx, dim_add(ctx, span, slack), by));
}

static void eye(RuleCall *s) {
    Dim rows = dim_named(s, "n");
    PartialTensor t = {.dtype = dtype_argument(s, "dtype", dtype_named("float32")),
                       .shaped = true,
                       .rank = 2,
                       .sizes = {rows, node_arg(s->node, "m") ? dim_named(s, "m") : rows},
                       .arrangement = STRIDES_CONTIGUOUS};
    yield(s, 0, &t);
}

static void seed(RuleCall *s) {
    PartialTensor t = {.dtype = dtype_named("int64"), .shaped = true, .offset = DIM_UNKNOWN};
    yield(s, 0, &t);
}

const Rule factory_rules[] = {
    {"full zeros ones empty empty_strided empty_permuted rand randn randint scalar_tensor new_full "
     "new_zeros new_ones new_empty new_empty_strided inductor_random inductor_randint ",
     sized},
    {"clone _to_copy convert_element_type device_put full_like zeros_like ones_like empty_like "
     "rand_like randn_like randint_like fill zero uniform normal_functional exponential flip rev "
     "inductor_force_stride_order ",
     like},
    {"copy slice_scatter select_scatter diagonal_scatter as_strided_scatter ", same_layout},
    {"lift_fresh_copy alias_copy detach_copy tril triu bernoulli ", contiguous},
    {"iota inductor_seeds randperm ", counted, 0},
    {"linspace logspace ", counted, 2},
    {"arange ", arange},
    {"eye ", eye},
    {"inductor_seed inductor_lookup_seed ", seed},
    {0},
};
