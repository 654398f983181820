#include "rewrite/moved.h"

#include "ir/effects.h"

const Type *type_at_layout(Context *ctx, const Type *type, const Layout *layout) {
    if (!type_is_tensor(type) || !layout_known(layout) || layout->rank != type->rank)
        return type;
    Type moved = *type;
    moved.strides = layout->strides;
    moved.offset = layout->offset;
    return type_intern(ctx, &moved);
}

NodeId node_viewed(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    if (node->op->code == OP_GETITEM)
        node = &g->nodes[node->inputs[0]];
    bool is_view = op_has(node->op, OP_IS_VIEW) || node->op->code == OP_RESHAPE;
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

NodeId rewrite_moved(Arena *arena, Rewriter *r, NodeId id) {
    NodeId copy = rewrite_copy(r, id);
    Node *node = &r->to->nodes[copy];
    bool same = returns_its_operand(node);
    NodeId viewed = same ? r->from->nodes[id].inputs[0] : node_viewed(r->from, id);
    if (viewed == NO_NODE || !type_is_tensor(node->type))
        return copy;
    const Type *now = r->to->nodes[r->map[viewed]].type;
    if (now == r->from->nodes[viewed].type)
        return copy;
    Layout layout = layout_of_type(now, now->offset);
    if (!same && layout_known(&layout))
        layout = layout_of_view(arena, r->to, copy, &layout);
    node->type = type_at_layout(r->to->ctx, node->type, &layout);
    return copy;
}

Graph *rewrite_drop_orphans(Arena *arena, const Rewriter *r) {
    const Graph *from = r->from;
    Graph *g = r->to;
    bool *used = NEW(arena, bool, from->count), *keep = NEW(arena, bool, g->count);
    for (NodeId id = from->count; id-- > 0;) {
        const Node *node = &from->nodes[id];
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            used[node->inputs[slot]] = true;
        if (!used[id] && r->map[id] != NO_NODE && g->nodes[r->map[id]].name == node->name)
            keep[r->map[id]] = true;
    }
    bool dropped = false;
    for (NodeId id = g->count; id-- > 0;) {
        const Node *node = &g->nodes[id];
        keep[id] = keep[id] || id < g->n_inputs || node->detail->n_binds ||
                   node_has_effect(g, id) || node_is_random(g, id);
        dropped |= !keep[id];
        for (uint32_t slot = 0; keep[id] && slot < node->n_inputs; slot++)
            keep[node->inputs[slot]] = true;
    }
    if (!dropped)
        return g;
    Graph *tidy = graph_filter(g, keep);
    graph_free(g);
    return tidy;
}
