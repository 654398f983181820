#include "analysis/sites.h"

const Op *node_twin(Context *ctx, const Node *node) {
    const char *name = node_called_op(node)->inplace_twin;
    return name ? op_get(ctx, name) : NULL;
}

NodeId node_copy_source(const Node *node) {
    OpCode code = node->op->code;
    if (code != OP_COPY && code != OP_COPY_ && !op_is_scatter(node->op))
        return NO_NODE;
    return node_operand(node, node_param(node, 1));
}

static SiteKind kind_of(const Op *op) {
    switch (op->code) {
    case OP_COPY:
        return SITE_COPY;
    case OP_TRITON_FUNCTIONAL:
        return SITE_KERNEL;
    case OP_AUTO_FUNCTIONALIZED:
    case OP_AUTO_FUNCTIONALIZED_V2:
        return SITE_CUSTOM;
    default:
        return op_is_scatter(op) ? SITE_SCATTER : SITE_TWIN;
    }
}

static bool returns_tuple(const WriteSite *site) {
    return site->writes.items[0].result.kind != VALUE_NONE;
}

static WriteSite *site_new(Arena *arena, const Graph *g, NodeId id) {
    const Op *op = g->nodes[id].op;
    SiteKind kind = kind_of(op);
    if (kind == SITE_TWIN && !op->inplace_twin && op->code != OP_WITH_EFFECTS)
        return NULL;
    Writes writes = node_functional_writes(arena, g, id);
    if (!writes.count)
        return NULL;
    WriteSite *site = NEW(arena, WriteSite, 1);
    *site = (WriteSite){.kind = kind, .writes = writes, .results = node_table(arena, writes.count)};
    // Only a list argument has several clones under one key, and they have keys of their own.
    for (uint32_t i = 1; i < writes.count; i++)
        site->opaque |= value_equal(&writes.items[i].result, &writes.items[i - 1].result);
    if (!returns_tuple(site))
        site->results[0] = id;
    return site;
}

// The first write whose clone comes out under `key`, alone or in a list; or NULL.
static const Write *write_with_key(const Writes *writes, const Value *key) {
    const Write *all = writes->items;
    uint64_t guess = (uint64_t)value_int(key, 0) - (uint64_t)value_int(&all[0].result, 0);
    if (guess < writes->count && value_equal(&all[guess].result, key))
        return &all[guess];
    for (uint32_t i = 0; i < writes->count; i++) {
        const Value *outer = value_at(&all[i].result, 0);
        if (value_equal(outer ? outer : &all[i].result, key))
            return &all[i];
    }
    return NULL;
}

static const Value *argument_of(Arena *arena, const Node *node, const Write *write) {
    if (value_is_sequence(&write->result))
        return node_called_param(node, op_param_index(node_called_op(node), write->argument));
    Value operand = {.kind = VALUE_OPERAND, .slot = write->slot};
    return NEW_COPY(arena, Value, &operand, 1);
}

static void record_result(WriteSite *site, uint32_t slot, NodeId result) {
    uint32_t count = site->writes.count;
    uint32_t guess = slot - site->writes.items[0].slot;
    uint32_t i = guess < count && site->writes.items[guess].slot == slot ? guess : 0;
    while (i < count && site->writes.items[i].slot != slot)
        i++;
    if (i < count && site->results[i] == NO_NODE)
        site->results[i] = result;
}

// The site whose tuple, or list within it, `id` is; else NO_NODE.
static NodeId tuple_site(const WriteSites *sites, NodeId id) {
    if (sites->of[id])
        return returns_tuple(sites->of[id]) ? id : NO_NODE;
    return value_is_sequence(sites->cloned[id]) ? sites->parent[id] : NO_NODE;
}

static void follow_getitem(Arena *arena, const Graph *g, WriteSites *sites, NodeId id,
                           NodeId parent) {
    const Node *node = &g->nodes[id];
    WriteSite *site = sites->of[parent];
    const Value *key = value_at(&node->call->args, 1), *cloned = NULL;
    bool is_index = key && key->kind == VALUE_INT && key->integer >= 0 && key->integer < INT32_MAX;
    if (!key || (site->kind == SITE_KERNEL ? key->kind != VALUE_STRING : !is_index)) {
        site->opaque = true;
        return;
    }
    if (node->inputs[0] != parent) {
        cloned = value_at(sites->cloned[node->inputs[0]], (uint32_t)key->integer);
        site->opaque |= !cloned || cloned->kind != VALUE_OPERAND;
    } else {
        const Write *write = write_with_key(&site->writes, key);
        cloned = write ? argument_of(arena, &g->nodes[parent], write) : NULL;
        site->opaque |= !write && site->kind == SITE_KERNEL;
    }
    if (!cloned)
        return;
    sites->parent[id] = parent;
    sites->cloned[id] = cloned;
    if (cloned->kind == VALUE_OPERAND)
        record_result(site, cloned->slot, id);
}

WriteSites sites_find(Arena *arena, const Graph *g) {
    WriteSites sites = {.of = NEW(arena, WriteSite *, g->count),
                        .parent = node_table(arena, g->count),
                        .cloned = NEW(arena, const Value *, g->count)};
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Node *node = &g->nodes[id];
        sites.of[id] = site_new(arena, g, id);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            NodeId parent = tuple_site(&sites, node->inputs[slot]);
            if (parent == NO_NODE)
                continue;
            if (node->op->code == OP_GETITEM && slot == 0)
                follow_getitem(arena, g, &sites, id, parent);
            else
                sites.of[parent]->opaque = true;
        }
    }
    return sites;
}
