#include "rewrite/builder.h"

#include "ir/effects.h"
#include "shape/infer.h"
#include "shape/replay.h"

static Node node_for(const Rewriter *r, NodeId origin, const Op *op, const NewNode *call) {
    Context *ctx = r->to->ctx;
    const Node *old = &r->from->nodes[origin];
    NodeDetail *detail = NEW(ctx->arena, NodeDetail, 1);
    detail->origin = old->name;
    detail->region = call->helper ? 0 : old->detail->region;
    detail->extra = call->helper ? NULL : old->detail->extra;
    Str name = call->name;
    if (!name)
        name = fresh_name(ctx, arena_printf(r->to->arena, "%s_%s", old->name, op->brief));
    return (Node){.name = name,
                  .op = op,
                  .type = call->type,
                  .source = old->source,
                  .module = old->module,
                  .detail = detail,
                  .line = old->line,
                  .column = old->column,
                  .tag = old->tag,
                  .policy = call->helper ? POLICY_NONE : old->policy};
}

static NodeId add(Rewriter *r, const Node *node, const NewNode *call) {
    NodeId added = graph_add(r->to, node, call->args, call->kwargs);
    if (call->type)
        return added;
    if (!r->inference)
        r->inference = inference_new(r->to->ctx, r->to->arena);
    r->to->nodes[added].type = infer_type(r->inference, r->to, added);
    return added;
}

NodeId build_call(Rewriter *r, NodeId origin, NewNode call) {
    Node node = node_for(r, origin, op_get(r->to->ctx, call.op), &call);
    return add(r, &node, &call);
}

NodeId build_replace(Rewriter *r, NodeId id, NewNode call) {
    Node node = r->from->nodes[id];
    node.op = op_get(r->to->ctx, call.op);
    node.type = call.type;
    return r->map[id] = add(r, &node, &call);
}

NodeId build_copy(Rewriter *r, NodeId id) {
    NodeId copy = rewrite_copy(r, id), base = node_layout_source(r->from, id);
    if (base != NO_NODE && r->map[base] != NO_NODE &&
        r->to->nodes[r->map[base]].type != r->from->nodes[base].type)
        r->to->nodes[copy].type = replay_type(r->to->arena, r->to, copy, r->from->nodes[base].type);
    return copy;
}

NodeId build_view(Rewriter *r, NodeId id, NodeId base, Str name) {
    const Node *old = &r->from->nodes[id];
    Node node = node_for(r, id, old->op, &(NewNode){.type = old->type, name, .helper = true});
    node.call = old->call;
    node.flags = old->flags & NODE_INFERRED;
    NodeId *inputs = NEW_RAW(r->to->arena, NodeId, old->n_inputs);
    for (uint32_t slot = 0; slot < old->n_inputs; slot++)
        inputs[slot] = slot ? r->map[old->inputs[slot]] : base;
    NodeId added = graph_append(r->to, &node, inputs);
    NodeId source = node_layout_source(r->from, id);
    const Type *old_base = source == NO_NODE ? NULL : r->from->nodes[source].type;
    if (old_base && r->to->nodes[node_layout_source(r->to, added)].type != old_base)
        r->to->nodes[added].type = replay_type(r->to->arena, r->to, added, old_base);
    return added;
}

Graph *build_finish(Arena *arena, const Rewriter *r) {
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

Rewriter build_body_begin(Arena *scratch, const Graph *from, const char *name) {
    Graph *body = graph_new(from->module, GRAPH_PLAIN, fresh_name(from->ctx, name));
    return (Rewriter){from, body, node_table(scratch, from->count)};
}

NodeId build_input(Rewriter *body, NodeId origin, const Type *type) {
    const Node *old = &body->from->nodes[origin];
    NewNode input = {"input", .type = type ? type : old->type, old->name, .helper = true};
    NodeId added = build_call(body, origin, input);
    body->to->nodes[added].tag = TAG_NONE;
    return body->map[origin] = added;
}

NodeId build_subgraph(Rewriter *r, NodeId origin, const Graph *body) {
    Context *ctx = r->to->ctx;
    NewNode attr = {"attr", .type = type_of_kind(ctx, TYPE_UNKNOWN), fresh_name(ctx, body->name)};
    NodeId added = build_call(r, origin, attr);
    NodeDetail *detail = graph_edit_detail(r->to, added);
    detail->target = body->name;
    detail->subgraph = body;
    return added;
}
