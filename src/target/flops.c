// Counting a node's arithmetic and memory traffic. Operands of the wrong kind or rank count as 0.
#include "target/cost.h"

#include "ir/effects.h"
#include "support/arith.h"
#include "target/bodies.h"

// The type of a tensor argument, if it has at least `rank` dimensions.
static const Type *tensor_of(const Graph *g, const Node *node, const Value *v, uint32_t rank) {
    NodeId operand = node_operand(node, v);
    if (operand == NO_NODE)
        return NULL;
    const Type *type = g->nodes[operand].type;
    return type_is_tensor(type) && type->rank >= rank ? type : NULL;
}

static const Type *tensor_at(const Graph *g, const Node *node, uint32_t index, uint32_t rank) {
    return tensor_of(g, node, node_param(node, index), rank);
}

// The product of sizes `from` to `to` - 1.
static int64_t extent(const Graph *g, const Type *type, uint32_t from, uint32_t to) {
    int64_t product = 1;
    for (uint32_t d = from; d < to; d++)
        product = sat_mul(product, max_i64(0, dim_hint(g->ctx, type->sizes[d])));
    return product;
}

static int64_t elements(const Graph *g, const Type *type) {
    return extent(g, type, 0, type->rank);
}

// Size `back` from the end: 1 is the last.
static int64_t size_from_end(const Graph *g, const Type *type, uint32_t back) {
    return extent(g, type, type->rank - back, type->rank - back + 1);
}

static int64_t multiply_adds(int64_t count, int64_t each) {
    return sat_mul(2, sat_mul(count, each));
}

// Every element of `a` meets a row of `b`. Where only `a` has groups, they divide b's columns.
static int64_t product_flops(const Graph *g, const Type *a, const Type *b) {
    if (!a || !b)
        return 0;
    uint32_t groups = a->rank == 3 && b->rank == 2;
    return multiply_adds(extent(g, a, groups, a->rank), b->rank > 1 ? size_from_end(g, b, 1) : 1);
}

static int64_t matmul_flops(const Graph *g, const Node *node, uint32_t first) {
    const Value *a = node_param(node, first), *b = node_param(node, first + 1);
    if (!value_is_sequence(a))
        return product_flops(g, tensor_of(g, node, a, 1), tensor_of(g, node, b, 1));
    int64_t flops = 0;
    for (uint32_t i = 0; i < a->count; i++)
        flops = sat_add(flops, product_flops(g, tensor_of(g, node, value_at(a, i), 1),
                                             tensor_of(g, node, value_at(b, i), 1)));
    return flops;
}

// Each element of the result is a sum over size `back` from the end of `operand`.
static int64_t contraction_flops(const Graph *g, const Node *node, const Value *operand,
                                 uint32_t back) {
    const Type *type = tensor_of(g, node, operand, back);
    return type && type_is_tensor(node->type)
               ? multiply_adds(elements(g, node->type), size_from_end(g, type, back))
               : 0;
}

// The weights are a list after the input, or the two operands after it. Biases have rank 1.
static int64_t recurrent_flops(const Graph *g, const Node *node) {
    const Type *input = tensor_at(g, node, 0, 2);
    const Value *list = node_param(node, 1);
    int64_t weights = 0;
    for (uint32_t i = 0; i < (value_is_sequence(list) ? list->count : 2); i++) {
        const Value *v = value_is_sequence(list) ? &list->items[i] : node_param(node, 1 + i);
        const Type *weight = tensor_of(g, node, v, 2);
        weights = sat_add(weights, weight ? elements(g, weight) : 0);
    }
    return input ? multiply_adds(extent(g, input, 0, input->rank - 1), weights) : 0;
}

static bool is_transposed(const Node *node) {
    return value_int(node_arg(node, "transposed"), 0) != 0 || strstr(node->op->brief, "transpose");
}

// Every weight meets every position of every image once.
static int64_t sliding_flops(const Graph *g, const Type *images, bool batched, int64_t weights) {
    int64_t positions = extent(g, images, 1 + batched, images->rank);
    return multiply_adds(sat_mul(extent(g, images, 0, batched), positions), weights);
}

static int64_t convolution_flops(const Graph *g, const Node *node) {
    const Type *weight = tensor_at(g, node, 1, 2);
    const Type *images = is_transposed(node) ? tensor_at(g, node, 0, 2) : node->type;
    if (!weight || !images || !type_is_tensor(images) || images->rank < 2)
        return 0;
    return sliding_flops(g, images, images->rank == weight->rank, elements(g, weight));
}

static int64_t convolution_backward_flops(const Graph *g, const Node *node) {
    const Type *grad = tensor_at(g, node, 0, 2), *input = tensor_at(g, node, 1, 2);
    const Type *weight = tensor_at(g, node, 2, 2);
    if (!grad || !input || !weight)
        return 0;
    const Type *images = is_transposed(node) ? input : grad;
    const Value *mask = node_arg(node, "output_mask");
    int64_t flops = 0;
    if (value_int(value_at(mask, 0), 1))
        flops = sliding_flops(g, images, true, elements(g, weight));
    if (value_int(value_at(mask, 1), 1)) {
        // PyTorch counts the weight's gradient as if there were no groups.
        int64_t channels = sat_mul(extent(g, grad, 1, 2), extent(g, input, 1, 2));
        int64_t weights = sat_mul(channels, extent(g, weight, 2, weight->rank));
        flops = sat_add(flops, sliding_flops(g, images, true, weights));
    }
    return flops;
}

// `with_keys` and `with_values` say how many products of each width it makes.
static int64_t attention_flops(const Graph *g, const Node *node, uint32_t first, int64_t with_keys,
                               int64_t with_values) {
    const Type *query = tensor_at(g, node, first, 3), *key = tensor_at(g, node, first + 1, 3);
    const Type *value = tensor_at(g, node, first + 2, 3);
    if (!query || !key || !value)
        return 0;
    // The kernels below scaled_dot_product_attention put the sequence before the heads.
    bool heads_first = strstr(node->op->brief, "scaled_dot_product") ||
                       strstr(node->op->brief, "flex") || strstr(node->op->brief, "cudnn");
    int64_t keys = size_from_end(g, key, heads_first ? 2 : 3);
    int64_t scores = sat_mul(extent(g, query, 0, query->rank - 1), keys);
    int64_t width = sat_add(sat_mul(with_keys, size_from_end(g, query, 1)),
                            sat_mul(with_values, size_from_end(g, value, 1)));
    return sat_mul(2, sat_mul(scores, width));
}

static double measure_flops(const void *data, const Graph *g, NodeId id) {
    (void)data;
    return (double)node_flops(g, id);
}

int64_t node_flops(const Graph *g, NodeId id) {
    if (node_runs_bodies(g, id))
        return (int64_t)bodies_total(g, id, measure_flops, NULL);
    const Node *node = &g->nodes[id];
    if (op_has(node->op, OP_HIGHER_ORDER)) {
        if (text_is(node->op->brief, "flex_attention"))
            return attention_flops(g, node, 0, 1, 1);
        if (text_is(node->op->brief, "flex_attention_backward"))
            return attention_flops(g, node, 0, 3, 2);
    }
    switch (node->op->cost) {
    case COST_MATMUL:
    case COST_GROUPED_MATMUL:
        return matmul_flops(g, node, 0);
    case COST_ADD_MATMUL:
        return matmul_flops(g, node, 1);
    case COST_LINEAR:
        return contraction_flops(g, node, node_param(node, 0), 1);
    case COST_SPARSE_MATMUL: {
        const Value *dense = node_arg(node, "dense_B");
        return contraction_flops(g, node, dense ? dense : node_arg(node, "mat2"), 2);
    }
    case COST_RECURRENT:
        return recurrent_flops(g, node);
    case COST_CONVOLUTION:
        return convolution_flops(g, node);
    case COST_CONVOLUTION_BACKWARD:
        return convolution_backward_flops(g, node);
    case COST_ATTENTION:
        return attention_flops(g, node, 0, 1, 1);
    case COST_ATTENTION_BACKWARD:
        return attention_flops(g, node, 1, 3, 2);
    default:
        return 0;
    }
}

int64_t graph_flops(const Graph *g) {
    int64_t flops = 0;
    for (NodeId n = 0; n < g->count; n++)
        flops = sat_add(flops, node_flops(g, n));
    return flops;
}

// An expanded dimension is read once, however long it is.
static int64_t bytes_read(const Graph *g, const Type *type) {
    if (!type_is_tensor(type) || !type->dtype)
        return 0;
    int64_t bytes = type->dtype->bytes;
    for (uint32_t d = 0; d < type->rank; d++)
        if (!type->strides || type->strides[d] != 0)
            bytes = sat_mul(bytes, extent(g, type, d, d + 1));
    return bytes;
}

// Whether it reads only the elements of its first operand that it returns.
static bool gathers(const Op *op) {
    return op_is(op, "aten.embedding") || op_is(op, "aten.index") || op_is(op, "aten.gather") ||
           op_is(op, "aten.index_select");
}

int64_t node_traffic(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    OpCode code = node->op->code;
    if (code == OP_INPUT || code == OP_ATTR || code == OP_OUTPUT || code == OP_GETITEM ||
        op_has(node->op, OP_IS_VIEW | OP_METADATA | OP_UNINITIALIZED))
        return 0;
    int64_t written = max_i64(0, type_bytes_hint(g->ctx, node->type)), total = written;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        if (!node_reads(g, id, slot))
            continue;
        int64_t bytes = bytes_read(g, g->nodes[node->inputs[slot]].type);
        if (slot == 0 && bytes > written && gathers(node->op))
            bytes = written;
        total = sat_add(total, bytes);
    }
    return total;
}
