// Building graphs.
#include "ir/graph.h"

#include "ir/words.h"
#include "support/hash.h"

static const NodeDetail no_detail;

const char *graph_kind_name(GraphKind kind) {
    return graph_kind_words[kind];
}

Role role_from_name(const char *name) {
    if (strstr(name, "tangents"))
        return ROLE_TANGENT;
    if (!strstr(name, "wd_"))
        return ROLE_PRIMAL;
    if (strstr(name, "fwd_seed") || strstr(name, "fwd_base_offset") ||
        strstr(name, "fwd_rng_state"))
        return ROLE_FORWARD_SEED;
    if (strstr(name, "bwd_seed") || strstr(name, "bwd_base_offset") ||
        strstr(name, "bwd_rng_state"))
        return ROLE_BACKWARD_SEED;
    return ROLE_PRIMAL;
}

void graph_free(Graph *g) {
    if (g)
        arena_free(g->arena);
}

void graph_reserve(Graph *g, uint32_t count) {
    if (count <= g->capacity)
        return;
    g->nodes = arena_grow(g->arena, g->nodes, g->capacity * sizeof(Node), count * sizeof(Node));
    g->capacity = count;
}

// A call is interned straight from the caller's values, in which operands are still nodes, so that
// the usual case, a call that has been seen before, copies nothing.
static uint64_t hash_arguments(uint64_t hash, const Value *v, uint32_t *n_operands) {
    if (v->kind == VALUE_NODE) {
        ++*n_operands;
        return hash_mix(hash, VALUE_NODE);
    }
    if (v->kind < VALUE_LIST)
        return value_hash(hash, v);
    hash = hash_mix(hash, MAP_PAIR(v->kind, v->count));
    for (uint32_t i = 0, width = value_width(v); i < width; i++)
        hash = hash_arguments(hash, &v->items[i], n_operands);
    return hash;
}

static bool same_arguments(const Value *stored, const Value *v) {
    if (v->kind < VALUE_LIST)
        return v->kind == VALUE_NODE ? stored->kind == VALUE_OPERAND : value_equal(stored, v);
    if (stored->kind != v->kind || stored->count != v->count)
        return false;
    for (uint32_t i = 0, width = value_width(v); i < width; i++)
        if (!same_arguments(&stored->items[i], &v->items[i]))
            return false;
    return true;
}

static bool same_call(const void *member, const void *key) {
    const Call *a = member, *b = key;
    return same_arguments(&a->args, &b->args) && same_arguments(&a->kwargs, &b->kwargs);
}

static Value store_arguments(Arena *arena, const Value *v, uint32_t *next_slot) {
    if (v->kind < VALUE_LIST)
        return v->kind == VALUE_NODE ? (Value){.kind = VALUE_OPERAND, .slot = (*next_slot)++} : *v;
    uint32_t width = value_width(v);
    Value *items = NEW_RAW(arena, Value, width);
    for (uint32_t i = 0; i < width; i++)
        items[i] = store_arguments(arena, &v->items[i], next_slot);
    return ITEMS_VALUE(v->kind, items, v->count);
}

static const Call *call_intern(Context *ctx, Value args, Value kwargs) {
    Call key = {ITEMS_VALUE(VALUE_LIST, args.items, args.count),
                ITEMS_VALUE(VALUE_DICT, kwargs.items, kwargs.count), ctx->calls.count};
    uint64_t hash = hash_arguments(0, &key.args, &key.n_operands);
    hash = hash_arguments(hash, &key.kwargs, &key.n_operands);
    const Call *found = set_find(&ctx->calls, hash, same_call, &key);
    if (found)
        return found;
    Call *call = NEW_COPY(ctx->arena, Call, &key, 1);
    uint32_t next_slot = 0;
    call->args = store_arguments(ctx->arena, &key.args, &next_slot);
    call->kwargs = store_arguments(ctx->arena, &key.kwargs, &next_slot);
    set_add(ctx->arena, &ctx->calls, hash, call);
    return call;
}

static NodeId *gather_operands(const Value *v, NodeId *next) {
    if (v->kind == VALUE_NODE)
        *next++ = v->node;
    for (uint32_t i = 0, width = value_width(v); i < width; i++)
        next = gather_operands(&v->items[i], next);
    return next;
}

NodeId graph_append(Graph *g, const Node *node, const NodeId *inputs) {
    Node added = *node; // it may lie in the array that is about to move
    if (g->count == g->capacity)
        g->nodes = vec_grow(g->arena, g->nodes, &g->capacity, sizeof(Node));
    added.inputs = inputs;
    added.n_inputs = added.call->n_operands;
    added.marks = NULL;
    if (!added.name)
        added.name = fresh_name(g->ctx, added.op->brief);
    if (!added.type)
        added.type = type_of_kind(g->ctx, TYPE_UNKNOWN);
    if (!added.detail)
        added.detail = &no_detail;
    if (added.op->code == OP_INPUT && g->n_inputs == g->count)
        g->n_inputs++;
    g->nodes[g->count] = added;
    return g->count++;
}

NodeId graph_add(Graph *g, const Node *node, Value args, Value kwargs) {
    Node added = *node;
    added.call = call_intern(g->ctx, args, kwargs);
    NodeId *inputs = NEW_RAW(g->arena, NodeId, added.call->n_operands);
    gather_operands(&kwargs, gather_operands(&args, inputs));
    return graph_append(g, &added, inputs);
}

NodeId graph_add_like(Graph *g, const Node *node, const NodeId *inputs) {
    return graph_append(g, node, NEW_COPY(g->arena, NodeId, inputs, node->call->n_operands));
}

void graph_finish(Graph *g, Value outputs) {
    Node node = {.name = intern(g->ctx, "output"), .op = op_get(g->ctx, "output")};
    for (NodeId n = 0; n < g->count; n++)
        if (g->nodes[n].name == node.name)
            node.name = fresh_name(g->ctx, "output");
    graph_add(g, &node, outputs, EMPTY_DICT);
}

void graph_set_mark(Graph *g, NodeId id, uint32_t slot, Mark mark) {
    Node *node = &g->nodes[id];
    if (!node->marks)
        node->marks = NEW(g->arena, uint8_t, node->n_inputs);
    ((uint8_t *)node->marks)[slot] = (uint8_t)mark;
}

NodeDetail *graph_edit_detail(Graph *g, NodeId id) {
    NodeDetail *detail = NEW_COPY(g->ctx->arena, NodeDetail, g->nodes[id].detail, 1);
    g->nodes[id].detail = detail;
    return detail;
}
