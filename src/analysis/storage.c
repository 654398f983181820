// Some results are an operand's memory on one run and a copy on another: flatten, to, or a cond
// whose branch returns a view. Each gets a storage of its own, in a group with that operand's.
#include "analysis/storage.h"

#include "ir/effects.h"
#include "support/arith.h"

// The analyses of subgraphs, each made once however many nodes call it.
typedef struct BodyMaps {
    Arena *arena;
    Map index; // by graph
    VEC(StorageMap) maps;
} BodyMaps;

static StorageMap analyse(Arena *arena, BodyMaps *bodies, const Graph *g);

typedef struct Joiner {
    BodyMaps *bodies;
    Arena *arena;
    StorageMap *map;
    NodeId call;     // the node whose arguments are at hand
    Value arguments; // flattened
    Map firsts;      // by call and group of its subgraph: the first result that lies in that
    Map numbers;
} Joiner;

static StorageId find(Storage *storages, StorageId s) {
    while (storages[s].group != s)
        s = storages[s].group = storages[storages[s].group].group;
    return s;
}

static void join(StorageMap *map, NodeId a, NodeId b) {
    if (a == NO_NODE || b == NO_NODE || map->of[a] == NO_STORAGE || map->of[b] == NO_STORAGE)
        return;
    Storage *all = map->storages;
    all[map->of[a]].uncertain = all[map->of[b]].uncertain = true;
    StorageId x = find(all, map->of[a]), y = find(all, map->of[b]);
    if (all[x].kind == STORAGE_FRESH)
        all[x].group = y;
    else
        all[y].group = x;
}

static bool may_return_operand(const Op *op) {
    return op_may_alias(op) || op_has(op, OP_RESHAPES_IN_PLACE) || op->code == OP_GETITEM;
}

// Only an op that addresses the storage can return it with another dtype. Several results are
// joined through the operands whatever their dtype, since they may be views of each other.
static void join_operands(StorageMap *map, NodeId result, const Node *node) {
    const Op *op = node_called_op(node);
    const Type *type = map->graph->nodes[result].type;
    bool converts = op_has(op, OP_KNOWN) && !op_has(op, OP_READS_STORAGE | OP_CUSTOM) &&
                    node == &map->graph->nodes[result];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const Type *from = map->graph->nodes[node->inputs[slot]].type;
        if (!converts || !type_is_tensor(type) || !type_is_tensor(from) ||
            type->dtype == from->dtype)
            join(map, result, node->inputs[slot]);
    }
}

static StorageMap body_map(BodyMaps *bodies, const Graph *body) {
    uint32_t index = map_get(&bodies->index, MAP_KEY(body));
    if (index != MAP_NONE)
        return bodies->maps.items[index];
    StorageMap map = analyse(bodies->arena, bodies, body);
    map_put(bodies->arena, &bodies->index, MAP_KEY(body), bodies->maps.count);
    VEC_PUSH(bodies->arena, bodies->maps, map);
    return map;
}

// A subgraph's inputs are the last positional arguments of the op that calls it.
static void join_argument(Joiner *j, NodeId result, const Graph *body, NodeId input) {
    const Node *call = &j->map->graph->nodes[j->call];
    const Value *v = value_at(&j->arguments, j->arguments.count - (body->n_inputs - input));
    if (v)
        join(j->map, result, node_operand(call, v));
    else
        join_operands(j->map, result, call);
}

// Tells the storages of all subgraphs apart.
static uint32_t number(Joiner *j, const Storage *storage) {
    uint32_t *known = map_slot(j->arena, &j->numbers, MAP_KEY(storage));
    return *known = *known == MAP_NONE ? j->numbers.count : *known;
}

static void join_output(Joiner *j, NodeId result, const StorageMap *inner, NodeId output) {
    const Graph *body = inner->graph;
    const Node *call = &j->map->graph->nodes[j->call];
    StorageId group = inner->storages[inner->of[output]].group;
    const Storage *root = &inner->storages[group];
    // Text does not record offsets, and the result has been placed at 0.
    if (root->kind != STORAGE_FRESH ||
        inner->layout[output].offset != j->map->layout[result].offset)
        j->map->storages[j->map->of[result]].uncertain = true;
    uint32_t *first = map_slot(j->arena, &j->firsts, MAP_PAIR(j->call, number(j, root)));
    if (*first != MAP_NONE) {
        join(j->map, result, *first);
        return;
    }
    *first = result;
    if (root->kind == STORAGE_FRESH)
        return;
    // A loop feeds its outputs back in, so they may have come from any input.
    if (call->op->control == CONTROL_LOOP || text_is(call->op->brief, "foreach_map"))
        join_operands(j->map, result, call);
    else if (root->kind == STORAGE_INPUT && !root->uncertain)
        join_argument(j, result, body, root->owner);
    else
        for (NodeId input = 0; input < body->n_inputs; input++)
            if (inner->of[input] != NO_STORAGE && inner->storages[inner->of[input]].group == group)
                join_argument(j, result, body, input);
}

static void join_subgraph_result(Joiner *j, NodeId result, NodeId call) {
    const Graph *g = j->map->graph;
    const Node *node = &g->nodes[call];
    if (j->call != call) {
        j->call = call;
        j->arguments = call_flat_arguments(j->arena, node);
    }
    int64_t key = result == call ? 0 : value_int(value_at(&g->nodes[result].call->args, 1), -1);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const Graph *body = g->nodes[node->inputs[slot]].detail->subgraph;
        if (!body)
            continue;
        StorageMap inner = body_map(j->bodies, body);
        int64_t count = graph_n_outputs(body), index = key < 0 ? key + count : key;
        NodeId output = index >= 0 && index < count ? graph_output_node(body, index) : NO_NODE;
        if (output != NO_NODE && inner.of[output] != NO_STORAGE)
            join_output(j, result, &inner, output);
    }
}

static void share_writes(StorageMap *map) {
    for (StorageId s = 0; s < map->count; s++) {
        Storage *own = &map->storages[s], *root = &map->storages[find(map->storages, s)];
        own->group = root->group;
        root->reshaped |= own->reshaped;
        if (own->first_write < root->first_write)
            root->first_write = own->first_write;
        if (own->last_write != NO_NODE &&
            (root->last_write == NO_NODE || own->last_write > root->last_write))
            root->last_write = own->last_write;
    }
    for (StorageId s = 0; s < map->count; s++) {
        Storage *own = &map->storages[s], *root = &map->storages[own->group];
        own->reshaped = root->reshaped;
        own->first_write = root->first_write;
        own->last_write = root->last_write;
    }
}

static void join_groups(BodyMaps *bodies, StorageMap *map) {
    const Graph *g = map->graph;
    Joiner j = {bodies, bodies->arena, map, NO_NODE};
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Node *node = &g->nodes[id];
        if (op_has(node->op, OP_RESHAPES_IN_PLACE) && op_has(node->op, OP_READS_STORAGE))
            for (uint32_t slot = 1; slot < node->n_inputs; slot++) // set_ takes another's storage
                join(map, node->inputs[0], node->inputs[slot]);
        const Storage *storage = map->of[id] == NO_STORAGE ? NULL : &map->storages[map->of[id]];
        if (!storage || storage->owner != id || storage->kind != STORAGE_FRESH)
            continue;
        const Node *maker = &g->nodes[storage->allocator];
        if (op_has_subgraphs(maker->op)) {
            if (maker->op->control != CONTROL_STACK)
                join_subgraph_result(&j, id, storage->allocator);
        } else if (storage->uncertain && may_return_operand(node_called_op(maker)) &&
                   !(maker->op->code == OP_RESHAPE && storage_reshape_copies(map, id))) {
            join_operands(map, id, maker);
        }
    }
    share_writes(map);
}

static StorageMap analyse(Arena *arena, BodyMaps *bodies, const Graph *g) {
    StorageMap map = storage_place(arena, g);
    if (map.may_join)
        join_groups(bodies, &map);
    return map;
}

StorageMap storage_analyse(Arena *arena, const Graph *g) {
    BodyMaps bodies = {arena_new(arena)};
    StorageMap map = analyse(arena, &bodies, g);
    arena_free(bodies.arena);
    return map;
}

bool storage_read_alike(const StorageMap *map, NodeId a, NodeId b) {
    const Node *nodes = map->graph->nodes;
    return a == b ||
           (nodes[a].type->dtype == nodes[b].type->dtype && !map->flipped[a] && !map->flipped[b]);
}

bool storage_may_overlap(const StorageMap *map, NodeId a, NodeId b) {
    StorageId x = map->of[a], y = map->of[b];
    if (x == NO_STORAGE || y == NO_STORAGE)
        return false;
    if (map->storages[x].uncertain && map->storages[y].uncertain)
        return true;
    return x == y && !layout_disjoint(map->graph->ctx, &map->layout[a], &map->layout[b]);
}

int64_t storage_bytes(const StorageMap *map, StorageId id) {
    return max_i64(0, dim_hint(map->graph->ctx, map->storages[id].bytes));
}
