#include "ir/chunked.h"

static bool is_list_of(const Value *v, uint32_t count) {
    return value_is_sequence(v) && v->count == count;
}

bool chunked_decode(const Graph *g, NodeId id, Chunked *loop) {
    const Node *node = &g->nodes[id];
    if (!op_has(node->op, OP_HIGHER_ORDER) || !op_is(node->op, CHUNKED_OP) ||
        node->call->args.count != 6 || node->call->kwargs.count ||
        node_operand_at(node, 0) == NO_NODE)
        return false;
    const Value *args = node->call->args.items;
    const Graph *body = g->nodes[node->inputs[0]].detail->subgraph;
    if (!body || body->single_output || !is_list_of(&args[1], body->n_inputs) ||
        !is_list_of(&args[2], body->n_inputs) || !is_list_of(&args[3], graph_n_outputs(body)) ||
        !value_is_sequence(&args[4]) || !args[4].count || value_int(&args[5], 0) < 1)
        return false;
    *loop = (Chunked){body, args[1].items, args[2].items, args[3].items, &args[4], args[5].integer};
    return true;
}

// A new tensor is dense, so the hints tell its order even where strides are spelled Max(1, s0 - 1).
bool chunked_can_return(Context *ctx, const Node *node) {
    const Type *type = node->type;
    if (!type_is_tensor(type) || op_has(node->op, OP_IS_VIEW | OP_MAY_ALIAS))
        return false;
    Dim stride = 1;
    for (uint32_t d = type->rank; type->strides && d-- > 0;
         stride = dim_mul(ctx, stride, type->sizes[d]))
        if (type->sizes[d] != 1 && dim_hint(ctx, type->strides[d]) != dim_hint(ctx, stride))
            return false;
    return true;
}

Dim dims_product(Context *ctx, const Type *type, DimSet dims) {
    Dim product = 1;
    for (uint32_t d = 0; d < type->rank; d++)
        product = dims_have(dims, d) ? dim_mul(ctx, product, type->sizes[d]) : product;
    return product;
}

Dim sizes_product(const Graph *g, const Node *node, const Value *sizes) {
    Dim product = 1;
    for (uint32_t i = 0; i < sizes->count; i++)
        if (sizes->items[i].kind != VALUE_NONE)
            product = dim_mul(g->ctx, product, node_dim(g, node, &sizes->items[i]));
    return product;
}
