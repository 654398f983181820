#include "analysis/reuse/hoist.h"

#include "support/arith.h"

#include <stdlib.h>

enum { MOST_NODES = 64, SPARE_BYTES = 64 << 10 };

// An op that we do not know may be a switch of modes or streams.
static NodeId *find_barriers(Arena *arena, const Graph *g) {
    NodeId *barrier = NEW_RAW(arena, NodeId, g->count), next = g->count - 1;
    for (NodeId id = g->count; id-- > 0;)
        barrier[id] = next = op_has(g->nodes[id].op, OP_KNOWN) ? next : id;
    return barrier;
}

static bool can_move(Buffers *b, NodeId id) {
    const Node *node = &b->g->nodes[id];
    if (node_has_effect(b->g, id) || node_is_random(b->g, id) ||
        op_has(node->op, OP_DATA_DEPENDENT) || node->detail->n_binds)
        return false;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId operand = node->inputs[slot];
        if (b->map.of[operand] != NO_STORAGE &&
            (b->of[b->map.of[operand]].opaque || hazards_write_before(b, operand, id)))
            return false;
    }
    return true;
}

// The bytes that the plan's nodes make for nodes outside it.
static int64_t bytes_held(const Hoister *h, const U32Vec *plan) {
    const Buffers *b = h->b;
    int64_t bytes = 0;
    for (uint32_t i = 0; i < plan->count; i++) {
        NodeId id = plan->items[i];
        StorageId storage = b->map.of[id];
        if (storage == NO_STORAGE)
            bytes = sat_add(bytes, type_bytes_hint(b->ctx, b->g->nodes[id].type));
        else if (b->map.storages[storage].allocator == id &&
                 h->visit[b->map.storages[storage].last_use] != h->plans)
            bytes = sat_add(bytes, storage_bytes(&b->map, storage));
    }
    return bytes;
}

static bool take_in(Hoister *h, U32Vec *plan, NodeId id) {
    if (h->visit[id] != h->plans) {
        h->visit[id] = h->plans;
        VEC_PUSH(h->b->arena, *plan, id);
    }
    return plan->count <= MOST_NODES;
}

U32Vec hoist_plan(Hoister *h, NodeId write, const U32Vec *readers, int64_t bytes) {
    Buffers *b = h->b;
    const U32Vec none = {0};
    if (!h->visit) {
        h->visit = NEW(b->arena, uint32_t, b->g->count);
        h->barrier = find_barriers(b->arena, b->g);
    }
    h->plans++;
    NodeId barrier = h->barrier[write];
    U32Vec plan = {0};
    for (uint32_t i = 0; i < readers->count; i++)
        if (!take_in(h, &plan, readers->items[i]))
            return none;
    for (uint32_t i = 0; i < plan.count; i++) {
        NodeId id = plan.items[i];
        if (id <= write || id >= barrier || !can_move(b, id))
            return none;
        const Node *node = &b->g->nodes[id];
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            if (node->inputs[slot] >= write && !b->done[node->inputs[slot]] &&
                !take_in(h, &plan, node->inputs[slot]))
                return none;
    }
    if (!plan.count || bytes_held(h, &plan) > sat_add(bytes, SPARE_BYTES))
        return none;
    qsort(plan.items, plan.count, sizeof *plan.items, compare_node_ids);
    return plan;
}
