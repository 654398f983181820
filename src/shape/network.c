// The layers of neural networks: products, convolution, pooling, normalization and attention.
#include "shape/rule.h"

// `variant` is the position of the left factor.
static void product(RuleCall *s) {
    const Type *a = tensor_at(s, (uint32_t)s->variant), *b = tensor_at(s, (uint32_t)s->variant + 1);
    PartialTensor t = tensor_contiguous(a);
    t.shaped &= b && t.rank && b->rank;
    if (t.shaped && a && b) {
        Dim inner = a->sizes[a->rank - 1], other = b->sizes[b->rank > 1 ? b->rank - 2 : 0];
        t.impossible = inner >= 0 && other >= 0 && inner != other;
    }
    if (t.shaped && b && b->rank == 1)
        t.rank--;
    else if (t.shaped && b)
        t.sizes[t.rank - 1] = b->sizes[b->rank - 1];
    t.dtype = op_is(s->node->op, "aten._int_mm") ? dtype_named("int32")
                                                 : dtype_argument(s, "out_dtype", t.dtype);
    yield(s, 0, &t);
}

static void linear(RuleCall *s) {
    const Type *weight = tensor_at(s, 1);
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    t.shaped &= t.rank && weight && weight->rank == 2;
    if (t.shaped && weight)
        t.sizes[t.rank - 1] = weight->sizes[0];
    yield(s, 0, &t);
}

// How far a dilated kernel reaches along spatial dimension `i`.
static Dim reach(RuleCall *s, Dim kernel, uint32_t i) {
    Context *ctx = s->ctx;
    return dim_add(ctx, dim_mul(ctx, dim_item(s, "dilation", i, 1), dim_sub(ctx, kernel, 1)), 1);
}

static Dim window_count(RuleCall *s, Dim size, Dim kernel, Dim stride, uint32_t i) {
    Context *ctx = s->ctx;
    Dim padding = dim_item(s, "padding", i, 0);
    Dim room = dim_sub(ctx, dim_add(ctx, size, dim_mul(ctx, 2, padding)), reach(s, kernel, i));
    if (!flag_named(s, "ceil_mode"))
        return dim_add(ctx, dim_floordiv(ctx, room, stride), 1);
    // Rounded up, but no window starts in the padding after the end.
    Dim last = dim_floordiv(ctx, dim_add(ctx, room, dim_sub(ctx, stride, 1)), stride);
    Dim limit = dim_floordiv(ctx, dim_add(ctx, size, dim_sub(ctx, padding, 1)), stride);
    return dim_add(ctx, dim_min(ctx, last, limit), 1);
}

static Dim transposed_size(RuleCall *s, Dim size, Dim kernel, Dim stride, uint32_t i) {
    Context *ctx = s->ctx;
    Dim spread = dim_add(ctx, dim_mul(ctx, dim_sub(ctx, size, 1), stride), reach(s, kernel, i));
    return dim_add(ctx, dim_sub(ctx, spread, dim_mul(ctx, 2, dim_item(s, "padding", i, 0))),
                   dim_item(s, "output_padding", i, 0));
}

static void convolution(RuleCall *s) {
    const Type *operands[] = {tensor_at(s, 0), tensor_at(s, 1)}, *weight = operands[1];
    PartialTensor t = tensor_contiguous(operands[0]);
    t.shaped &= weight && weight->rank == t.rank && t.rank >= 3;
    bool transposed = flag_named(s, "transposed");
    for (uint32_t d = 1; t.shaped && weight && d < t.rank; d++) {
        if (d > 1)
            t.sizes[d] = (transposed ? transposed_size : window_count)(
                s, t.sizes[d], weight->sizes[d], dim_item(s, "stride", d - 2, 1), d - 2);
        else
            t.sizes[d] = transposed ? dim_mul(s->ctx, weight->sizes[1], dim_named(s, "groups"))
                                    : weight->sizes[0];
    }
    order_by_format(s->ctx, &t, operands, 2);
    yield(s, 0, &t);
}

// Yields a gradient unless the op's output_mask leaves it out.
static void yield_gradient(RuleCall *s, uint32_t index, const PartialTensor *t) {
    if (value_int(value_at(node_arg(s->node, "output_mask"), index), 1))
        yield(s, index, t);
    else
        yield_type(s, index, type_of_kind(s->ctx, TYPE_NONE));
}

static void convolution_backward(RuleCall *s) {
    const Type *operands[] = {tensor_at(s, 1), tensor_at(s, 2)}, *grad = tensor_at(s, 0);
    for (uint32_t i = 0; i < 2; i++) {
        PartialTensor t = tensor_contiguous(operands[i]);
        order_by_format(s->ctx, &t, operands, 2);
        // The versions whose dumps have sizes but no strides did not all keep channels last.
        if (t.arrangement == STRIDES_ORDERED && i < s->results.count && s->results.items[i])
            t.arrangement = STRIDES_UNKNOWN;
        yield_gradient(s, i, &t);
    }
    PartialTensor bias = tensor_contiguous(grad);
    bias.sizes[0] = bias.rank > 1 ? bias.sizes[1] : DIM_UNKNOWN;
    bias.rank = 1;
    yield_gradient(s, 2, &bias);
}

// `variant` is the number of pooled dimensions; 0 for as many as the kernel has.
static void pool(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    const Value *kernel = node_arg(s->node, "kernel_size");
    uint32_t count = s->variant ? (uint32_t)s->variant : kernel ? kernel->count : 0;
    PartialTensor t = tensor_contiguous(self);
    t.shaped &= t.rank > count;
    for (uint32_t i = 0; t.shaped && i < count; i++) {
        Dim *size = &t.sizes[t.rank - count + i],
            width = dim_item(s, "kernel_size", i, DIM_UNKNOWN);
        *size = kernel ? window_count(s, *size, width, dim_item(s, "stride", i, width), i)
                       : dim_item(s, "output_size", i, DIM_UNKNOWN);
    }
    order_by_format(s->ctx, &t, &self, 1);
    if (count != 2 && t.arrangement != STRIDES_CONTIGUOUS)
        t.arrangement = STRIDES_UNKNOWN;
    yield(s, 0, &t);
    t.dtype = dtype_named(s->variant ? "int64" : "int8");
    yield(s, 1, &t);
}

static void upsample(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    const Value *sizes = node_arg(s->node, "output_size");
    PartialTensor t = tensor_contiguous(self);
    t.shaped &= value_is_sequence(sizes) && sizes->count + 2 == t.rank;
    for (uint32_t d = 2; t.shaped && d < t.rank; d++)
        t.sizes[d] = dim_item(s, "output_size", d - 2, DIM_UNKNOWN);
    t.arrangement = is_in_order(s->ctx, self) ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

static void glu(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(self);
    int d = axis_of(node_arg(s->node, "dim"), t.rank);
    order_like(s->ctx, &t, &self, 1);
    if (d >= 0)
        t.sizes[d] = dim_floordiv(s->ctx, t.sizes[d], 2);
    yield(s, 0, &t);
}

static void pool_indices(RuleCall *s) {
    PartialTensor t = tensor_preserving(s->ctx, tensor_at(s, 0));
    t.dtype = dtype_named("int64");
    yield(s, 0, &t);
}

static void pool_backward(RuleCall *s) {
    const Type *self = tensor_at(s, 1);
    PartialTensor t = tensor_contiguous(self);
    order_by_format(s->ctx, &t, &self, 1);
    if (t.rank != 4 && t.arrangement != STRIDES_CONTIGUOUS)
        t.arrangement = STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

// Statistics of half-precision tensors are float32, except on the CPU, where versions differ.
static const Dtype *statistics_dtype(const Type *input) {
    if (!input || input->dtype->bytes >= 4)
        return input ? input->dtype : NULL;
    return input->device && !text_is(input->device, "cpu") ? dtype_named("float32") : NULL;
}

static void layer_norm(RuleCall *s) {
    const Type *input = tensor_at(s, 0);
    const Value *shape = node_arg(s->node, "normalized_shape");
    PartialTensor t = tensor_contiguous(input);
    yield(s, 0, &t);
    t.shaped &= value_is_sequence(shape) && shape->count <= t.rank;
    for (uint32_t i = 0; t.shaped && i < shape->count; i++)
        t.sizes[t.rank - 1 - i] = 1;
    t.dtype = statistics_dtype(input);
    yield(s, 1, &t);
    yield(s, 2, &t);
}

static void group_norm(RuleCall *s) {
    const Type *input = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(input);
    order_by_format(s->ctx, &t, &input, 1);
    t.arrangement = t.arrangement == STRIDES_CONTIGUOUS ? t.arrangement : STRIDES_UNKNOWN;
    yield(s, 0, &t);
    PartialTensor statistic = {.dtype = t.dtype,
                               .shaped = true,
                               .rank = 2,
                               .sizes = {dim_named(s, "N"), dim_named(s, "group")},
                               .arrangement = STRIDES_CONTIGUOUS};
    yield(s, 1, &statistic);
    yield(s, 2, &statistic);
}

static void batch_norm(RuleCall *s) {
    const Type *input = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(input);
    order_like(s->ctx, &t, &input, 1);
    yield(s, 0, &t);
    t.shaped &= t.rank > 1 && flag_named(s, "training");
    t.sizes[0] = t.sizes[1];
    t.rank = 1;
    t.dtype = statistics_dtype(input);
    t.arrangement = STRIDES_CONTIGUOUS;
    yield(s, 1, &t);
    yield(s, 2, &t);
    t = tensor_contiguous(tensor_named(s, "running_mean"));
    yield(s, 3, &t);
    yield(s, 4, &t);
}

static void norm_backward(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_named(s, "input"));
    t.arrangement = STRIDES_UNKNOWN;
    yield_gradient(s, 0, &t);
    t = tensor_contiguous(tensor_named(s, "weight"));
    yield_gradient(s, 1, &t);
    yield_gradient(s, 2, &t);
}

// Some attention kernels put positions outside heads, and others follow their operand; which do
// has changed between versions. They agree if the operand is in that order too, as it mostly is.
static void order_attention(RuleCall *s, PartialTensor *t, const Type *operand) {
    static const uint8_t heads_inside[] = {0, 2, 1, 3};
    t->arrangement = STRIDES_UNKNOWN;
    if (!t->shaped || t->rank != 4 || !operand->strides || !text_starts(s->node->op->brief, "_"))
        return;
    Dim sizes[4], strides[4];
    for (uint32_t i = 0; i < 4; i++) {
        sizes[i] = operand->sizes[heads_inside[i]];
        strides[i] = operand->strides[heads_inside[i]];
        t->order[i] = heads_inside[i];
    }
    Type transposed = {.kind = TYPE_TENSOR, .rank = 4, .sizes = sizes, .strides = strides};
    if (strstr(s->node->op->brief, "efficient") || is_in_order(s->ctx, &transposed))
        t->arrangement = STRIDES_ORDERED;
}

static void attention(RuleCall *s) {
    const Type *value = tensor_at(s, 2);
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    t.shaped &= t.rank == 4 && value && value->rank == 4;
    t.sizes[3] = t.shaped && value ? value->sizes[3] : DIM_UNKNOWN;
    order_attention(s, &t, tensor_at(s, 0));
    yield(s, 0, &t);
    if (!s->variant || !t.dtype)
        return;
    t.rank = 3;
    t.arrangement = STRIDES_UNKNOWN;
    t.dtype = promote(t.dtype, dtype_named("float32"));
    yield(s, 1, &t);
}

static void attention_backward(RuleCall *s) {
    for (uint32_t i = 0; i < 3; i++) {
        PartialTensor t = tensor_contiguous(tensor_at(s, i + 1));
        order_attention(s, &t, tensor_at(s, i + 1));
        yield(s, i, &t);
    }
}

static void nll_loss(RuleCall *s) {
    const Type *self = tensor_at(s, 0);
    PartialTensor t = tensor_contiguous(tensor_at(s, 1));
    t.dtype = self ? self->dtype : NULL;
    t.rank = flag_named(s, "reduction") ? 0 : t.rank;
    yield(s, 0, &t);
    t.rank = 0;
    yield(s, 1, &t);
}

static void loss_backward(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_at(s, 1));
    yield(s, 0, &t);
}

const Rule network_rules[] = {
    {"mm bmm mv dot _int_mm _scaled_mm ", product, 0},
    {"addmm baddbmm addmv ", product, 1},
    {"linear ", linear},
    {"convolution _convolution ", convolution},
    {"convolution_backward ", convolution_backward},
    {"max_pool2d max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d ",
     pool, 2},
    {"max_pool3d_with_indices avg_pool3d _adaptive_avg_pool3d adaptive_max_pool3d ", pool, 3},
    {"_low_memory_max_pool_with_offsets _low_memory_max_pool2d_with_offsets ", pool, 0},
    {"_low_memory_max_pool_offsets_to_indices _low_memory_max_pool2d_offsets_to_indices ",
     pool_indices},
    {"max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward "
     "avg_pool3d_backward _adaptive_avg_pool2d_backward adaptive_max_pool2d_backward ",
     pool_backward},
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d "
     "upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d ",
     upsample},
    {"glu ", glu},
    {"native_layer_norm layer_norm ", layer_norm},
    {"native_group_norm ", group_norm},
    {"native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
     "_native_batch_norm_legit_no_training ",
     batch_norm},
    {"native_layer_norm_backward native_batch_norm_backward native_group_norm_backward ",
     norm_backward},
    {"_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu ", attention,
     true},
    {"scaled_dot_product_attention _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention ",
     attention, false},
    {"_scaled_dot_product_flash_attention_backward "
     "_scaled_dot_product_flash_attention_for_cpu_backward "
     "_scaled_dot_product_efficient_attention_backward "
     "_scaled_dot_product_cudnn_attention_backward ",
     attention_backward},
    {"nll_loss_forward nll_loss2d_forward ", nll_loss},
    {"nll_loss_backward nll_loss2d_backward ", loss_backward},
    {0},
};
