#include "shape/replay.h"

NodeId node_viewed(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    if (node->op->code == OP_GETITEM)
        node = &g->nodes[node->inputs[0]];
    bool is_view = op_may_view(node->op);
    return is_view && node->n_inputs ? node->inputs[0] : NO_NODE;
}

static bool returns_its_operand(const Node *node) {
    const Op *op = node->op;
    if (op->code == OP_WAIT || op->code == OP_COPY_)
        return true;
    return op_has(op, OP_MUTATES) && !op_has(op, OP_RESHAPES_IN_PLACE) && node->n_inputs &&
           op->n_results == 1 && op->n_params && op->params[0].written &&
           op->results[0].alias == op->params[0].alias;
}

NodeId node_layout_source(const Graph *g, NodeId id) {
    return returns_its_operand(&g->nodes[id]) ? g->nodes[id].inputs[0] : node_viewed(g, id);
}

const Type *replay_type(Arena *arena, const Graph *g, NodeId id, const Type *old_base) {
    const Type *type = g->nodes[id].type;
    NodeId source = node_layout_source(g, id);
    if (source == NO_NODE || !type_is_tensor(type))
        return type;
    const Type *base = g->nodes[source].type;
    Layout layout = layout_of_type(base, base->offset);
    if (layout_known(&layout) && !returns_its_operand(&g->nodes[id]))
        layout = layout_of_view(arena, g, id, &layout);
    if (layout_known(&layout) && layout.rank == type->rank)
        return type_at_layout(g->ctx, type, &layout);
    if (!base->strides || type_same_layout(base, old_base))
        return type;
    Type unplaced = *type;
    unplaced.strides = type->rank ? NULL : type->strides;
    unplaced.offset = DIM_UNKNOWN;
    return type_intern(g->ctx, &unplaced);
}

const Type *type_at_layout(Context *ctx, const Type *type, const Layout *layout) {
    if (!type_is_tensor(type) || !layout_known(layout) || layout->rank != type->rank)
        return type;
    Type moved = *type;
    moved.strides = layout->strides;
    moved.offset = layout->offset;
    return type_intern(ctx, &moved);
}
