#include "check/unchunk.h"

#include "analysis/linear.h"
#include "analysis/storage.h"
#include "check/rows.h"
#include "rewrite/builder.h"
#include "support/hash.h"

Status chunks_check(const Graph *g) {
    Arena *arena = arena_new(g->ctx->arena);
    Status status = STATUS_OK;
    for (NodeId n = 0; n < g->count && status == STATUS_OK; n++) {
        Chunked loop;
        NodeId culprit;
        const char *fault =
            chunked_decode(g, n, &loop) ? chunked_fault(arena, g, n, &loop, &culprit) : NULL;
        if (fault) {
            node_diag(g, n, SEVERITY_ERROR, "bad-chunks", "%s cannot run in chunks: %s %s",
                      g->nodes[n].name, loop.body->nodes[culprit].name, fault);
            status = STATUS_UNDECIDED;
        }
    }
    arena_free(arena);
    return status;
}

static Value substitute(Arena *arena, const Node *node, const Value *v, const Value *values) {
    if (v->kind < VALUE_LIST)
        return v->kind == VALUE_OPERAND ? values[node->inputs[v->slot]] : *v;
    Value *items = NEW_RAW(arena, Value, value_width(v));
    for (uint32_t i = 0; i < value_width(v); i++)
        items[i] = substitute(arena, node, &v->items[i], values);
    return ITEMS_VALUE(v->kind, items, v->count);
}

// Gives the list of the body's results.
static Value inline_body(Arena *arena, Rewriter *r, const Node *call, const Chunked *loop) {
    const Graph *body = loop->body;
    Value *values = NEW_RAW(arena, Value, body->count);
    for (NodeId n = 0; n < body->count; n++) {
        const Node *node = &body->nodes[n];
        values[n] = n < body->n_inputs ? node_call_expand(arena, call, &loop->operands[n], r->map)
                                       : substitute(arena, node, &node->call->args, values);
        if (n >= body->n_inputs && n + 1 < body->count)
            values[n] = NODE_VALUE(graph_add(r->to, node, values[n],
                                             substitute(arena, node, &node->call->kwargs, values)));
    }
    return values[body->count - 1];
}

static bool is_item(const Graph *g, const Node *node) {
    return node->op->code == OP_GETITEM && node->n_inputs == 1 &&
           value_int(value_at(&node->call->args, 1), -1) >= 0 &&
           g->nodes[node->inputs[0]].type->kind == TYPE_TUPLE;
}

const Graph *chunks_inline(const Graph *g) {
    Chunked loop;
    NodeId first = g->module->subgraphs.count ? 0 : g->count;
    while (first < g->count && !chunked_decode(g, first, &loop))
        first++;
    if (first == g->count)
        return g;
    Arena *arena = arena_new(g->ctx->arena);
    Users users = graph_users(arena, g);
    Rewriter r = rewrite_begin(arena, g);
    for (NodeId n = 0; n < g->count; n++) {
        bool inlines = chunked_decode(g, n, &loop);
        for (uint32_t u = users.start[n]; inlines && u < users.start[n + 1]; u++)
            inlines = is_item(g, &g->nodes[users.list[u]]) &&
                      g->nodes[n].type->count == graph_n_outputs(loop.body);
        for (uint32_t i = 0; inlines && i < graph_n_outputs(loop.body); i++)
            inlines = graph_output_node(loop.body, i) + 1 > loop.body->n_inputs;
        if (!inlines && r.map[n] == NO_NODE)
            rewrite_copy(&r, n);
        Value results = inlines ? inline_body(arena, &r, &g->nodes[n], &loop) : EMPTY_LIST;
        for (uint32_t u = users.start[n]; inlines && u < users.start[n + 1]; u++)
            r.map[users.list[u]] =
                results.items[g->nodes[users.list[u]].call->args.items[1].integer].node;
    }
    arena_free(arena);
    return r.to;
}

// The scalar tangent that the node multiplies its first operand by, or NULL.
static const Node *scale_of(const Graph *g, const Node *node) {
    NodeId id = node->n_inputs == 2 && node->inputs[1] < g->n_inputs ? node->inputs[1] : NO_NODE;
    return id != NO_NODE && g->nodes[id].role == ROLE_TANGENT && op_is(node->op, "aten.mul.Tensor")
               ? &g->nodes[id]
               : NULL;
}

// `wanted` says by node where to multiply. Copies of one computation are treated alike, since
// `after` may have merged them.
static const Graph *scale_late(Arena *arena, const Graph *g, NodeId tangent, const bool *wanted) {
    Context *ctx = g->ctx;
    const Type *scalar = g->nodes[tangent].type;
    uint64_t *hashes = NEW(arena, uint64_t, g->count);
    Map wanted_hashes = {0};
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        hashes[n] = n < g->n_inputs ? n : MAP_PAIR(node->op->index, node->call->index);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            hashes[n] = hash_mix(hashes[n], hashes[node->inputs[slot]]);
        if (wanted[n])
            map_put(arena, &wanted_hashes, hashes[n], n);
    }
    StorageMap storage = storage_analyse(arena, g);
    Rewriter r = rewrite_begin(arena, g);
    NodeId *unit = node_table(arena, g->count); // a node's value for a tangent of 1
    bool *scaled = NEW(arena, bool, g->count);
    scaled[tangent] = true;
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (n == g->n_inputs) {
            Value options = EMPTY_DICT;
            dict_put(ctx, &options, "dtype", (Value){.kind = VALUE_DTYPE, .dtype = scalar->dtype});
            unit[tangent] = build_call(
                &r, tangent,
                (NewNode){"aten.full.default", LIST_OF(EMPTY_LIST, INT_VALUE(1)), options, scalar});
        }
        bool linear = n >= g->n_inputs;
        NodeId *inputs = NEW_RAW(arena, NodeId, node->n_inputs);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            NodeId id = node->inputs[slot];
            scaled[n] |= scaled[id];
            inputs[slot] = scaled[id] ? unit[id] : r.map[id];
            linear &= inputs[slot] != NO_NODE &&
                      (storage.of[id] == NO_STORAGE ||
                       storage.storages[storage.of[id]].first_write == NO_NODE);
        }
        if (linear && scaled[n] && node_is_linear(g, n, scaled))
            unit[n] = graph_add_like(r.to, node, inputs);
        if (n >= g->n_inputs && unit[n] != NO_NODE &&
            map_get(&wanted_hashes, hashes[n]) != MAP_NONE && type_is_tensor(node->type) &&
            storage.of[n] != NO_STORAGE && storage.storages[storage.of[n]].owner == n &&
            (node->type->rank || node->type->dtype == scalar->dtype))
            build_replace(&r, n,
                          (NewNode){"aten.mul.Tensor",
                                    LIST_OF(NODE_VALUE(unit[n]), NODE_VALUE(tangent)),
                                    .type = node->type});
        else
            rewrite_copy(&r, n);
    }
    return r.to;
}

const Graph *chunks_scale_late(const Graph *before, const Graph *after) {
    Arena *arena = arena_new(before->ctx->arena);
    Map names = graph_names(arena, before);
    const Graph *result = before;
    for (NodeId t = 0; t < before->n_inputs; t++) {
        const Node *tangent = &before->nodes[t];
        if (tangent->role != ROLE_TANGENT || !type_is_tensor(tangent->type) || tangent->type->rank)
            continue;
        bool *wanted = NEW(arena, bool, result->count), any = false;
        for (const Node *node = after->nodes; node < after->nodes + after->count; node++) {
            const Node *scale = scale_of(after, node);
            NodeId id = scale && scale->name == tangent->name ? map_get(&names, MAP_KEY(node->name))
                                                              : MAP_NONE;
            if (id != MAP_NONE && result->nodes[id].op != node->op)
                any = wanted[id] = true;
        }
        if (any) {
            result = scale_late(arena, result, t, wanted);
            names = graph_names(arena, result);
        }
    }
    arena_free(arena);
    return result;
}
