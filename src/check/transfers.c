#include "check/transfers.h"

#include "analysis/storage.h"
#include "ir/effects.h"
#include "ir/rewrite.h"
#include "ir/transfer.h"
#include "rewrite/lower.h"

static bool is_start(const Node *node) {
    return node_calls(node, OFFLOAD_OP) || node_calls(node, FETCH_OP);
}

static bool is_written_between(Arena *arena, const StorageMap *map, NodeId tensor, NodeId start,
                               NodeId wait) {
    const Graph *g = map->graph;
    StorageId group = storage_group(map, tensor);
    if (group == NO_STORAGE || map->storages[group].first_write == NO_NODE)
        return false;
    for (NodeId n = start + 1; n < wait; n++) {
        Writes writes = node_writes(arena, g, n);
        for (uint32_t i = 0; i < writes.count; i++)
            if (storage_group(map, g->nodes[n].inputs[writes.items[i].slot]) == group)
                return true;
    }
    return false;
}

static NodeId only_user(const Users *users, NodeId id) {
    return users->start[id + 1] == users->start[id] + 1 ? users->list[users->start[id]] : NO_NODE;
}

// What is wrong with the copy that `start` begins, or NULL.
static const char *find_fault(Arena *arena, const StorageMap *map, const Users *users,
                              NodeId start) {
    const Graph *g = map->graph;
    bool outward = node_calls(&g->nodes[start], OFFLOAD_OP);
    NodeId source = node_operand_at(&g->nodes[start], 0), wait = only_user(users, start);
    if (wait == NO_NODE ||
        !node_calls(&g->nodes[wait], outward ? OFFLOAD_WAIT_OP : FETCH_WAIT_OP) ||
        node_operand_at(&g->nodes[wait], 0) != start)
        return "is used before it is waited for, or is not waited for exactly once";
    if (source == NO_NODE || node_operand_at(&g->nodes[wait], 1) != source)
        return "may have its source freed before it is done, as its wait names another tensor";
    if (is_written_between(arena, map, source, start, wait))
        return "has its source overwritten before it is done";
    if (outward)
        return only_user(users, wait) == g->count - 1 && g->kind == GRAPH_FORWARD
                   ? NULL
                   : "has a result in host memory, which only the backward may be given";
    const Value *device = value_at(&g->nodes[start].call->args, 1);
    if (!device || device->kind != VALUE_DEVICE ||
        !text_is(g->nodes[wait].type->device, device->text))
        return "goes to another device than its result is on";
    return source < g->n_inputs && users->start[source + 1] == users->start[source] + 2
               ? NULL
               : "must be the only use of a tensor that the forward offloaded";
}

static const Graph *without_transfers(Arena *arena, const Graph *g, const Users *users) {
    Rewriter r = rewrite_begin(arena, g);
    for (NodeId n = 0; n < g->count; n++) {
        Node node = g->nodes[n];
        if (is_start(&node)) {
            if (node_calls(&node, FETCH_OP))
                r.to->nodes[r.map[node.inputs[0]]].type = g->nodes[only_user(users, n)].type;
        } else if (node_calls(&node, FETCH_WAIT_OP)) {
            r.map[n] = r.map[node.inputs[1]];
        } else if (node_calls(&node, OFFLOAD_WAIT_OP)) {
            node.op = op_get(g->ctx, "aten.clone.default");
            node.type = g->nodes[node.inputs[1]].type;
            r.map[n] =
                graph_add(r.to, &node, LIST_OF(NODE_VALUE(r.map[node.inputs[1]])), EMPTY_DICT);
        } else {
            rewrite_copy(&r, n);
        }
    }
    return r.to;
}

Status check_transfers(const Graph *g, const Graph **plain) {
    *plain = g;
    uint32_t starts = 0, waits = 0;
    for (NodeId n = 0; n < g->count; n++) {
        starts += is_start(&g->nodes[n]);
        waits +=
            node_calls(&g->nodes[n], OFFLOAD_WAIT_OP) || node_calls(&g->nodes[n], FETCH_WAIT_OP);
    }
    if (!starts && !waits)
        return STATUS_OK;
    const Graph *given = g;
    g = graph_lower(g); // so that marks are writes
    Arena *arena = arena_new(g->ctx->arena);
    StorageMap map = storage_analyse(arena, g);
    Users users = graph_users(arena, g);
    const char *fault = NULL;
    NodeId n = 0;
    for (; n + 1 < g->count; n++)
        if (is_start(&g->nodes[n]) && (fault = find_fault(arena, &map, &users, n)))
            break;
    if (fault)
        node_diag(g, n, SEVERITY_ERROR, "not-equivalent", "the copy %s %s", g->nodes[n].name,
                  fault);
    else if (waits != starts)
        node_diag(g, n, SEVERITY_ERROR, "not-equivalent", "a wait has no copy to wait for");
    else
        *plain = without_transfers(arena, g, &users);
    arena_free(arena);
    return *plain == given ? STATUS_FINDING : STATUS_OK;
}
