// In the joint, a write-back comes after every read. Once the halves run apart, the forward's
// writes come before the backward's reads, which then need a copy of what was there:
//
//     grad = mul(tangent, count)                old = clone(count)
//     copy_(count, new)                   =>    grad = mul(tangent, old)
//                                               copy_(count, new)
//
// Other readers need none: they run in the forward, and their results are saved.
#include "passes/partition/prepare.h"

#include "ir/effects.h"
#include "passes/partition/problem.h"
#include "rewrite/builder.h"

typedef struct Snapshots {
    Arena *arena;
    const Graph *g;
    Sides sides;
    const bool *wanted;
    Rewriter r;
    NodeId *latest_write; // by storage group, so far
    // By node: its stand-in on a copy, and the write that was the latest when that was made.
    NodeId *copy, *copied_after;
} Snapshots;

// Most graphs write nothing, or write only buffers that the backward has no use for.
static bool may_write(const Graph *g) {
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        if ((node->flags & NODE_OVERWRITTEN) || op_may_write(node->op))
            return true;
    }
    return false;
}

static bool is_view(const Snapshots *s, NodeId id) {
    const Node *node = &s->g->nodes[id];
    const StorageId *storage = s->sides.storage.of;
    if (!node->n_inputs || storage[node->inputs[0]] != storage[id])
        return false;
    return node->op->code == OP_GETITEM || op_has(node->op, OP_IS_VIEW | OP_MAY_ALIAS);
}

static bool writes_slot(const Snapshots *s, NodeId id, uint32_t slot) {
    Writes writes = node_writes(s->arena, s->g, id);
    for (uint32_t i = 0; i < writes.count; i++)
        if (writes.items[i].slot == slot)
            return true;
    return false;
}

// A checkpointed node that writes, or is written, stays in the forward whatever it reads.
static bool will_run_again(const Snapshots *s, NodeId id) {
    StorageId own = s->sides.storage.of[id];
    return policy_recomputes(&s->g->nodes[id]) &&
           (own == NO_STORAGE || s->sides.storage.storages[own].first_write == NO_NODE);
}

static bool needs_snapshot(const Snapshots *s, NodeId id, uint32_t slot) {
    const Sides *sides = &s->sides;
    bool backward = side_of(sides, id) == SIDE_BACKWARD;
    if (!s->wanted[id] || (!backward && !will_run_again(s, id)))
        return false;
    if (sides_later_write(sides, id, slot, SIDE_FORWARD) == NO_NODE &&
        (backward || sides_later_write(sides, id, slot, SIDE_BACKWARD) == NO_NODE))
        return false;
    return !is_view(s, id) && !(sides->of[id].ordered && writes_slot(s, id, slot));
}

static bool is_dense_part(const Snapshots *s, NodeId id) {
    const StorageMap *map = &s->sides.storage;
    const Type *type = s->g->nodes[id].type;
    return type_is_tensor(type) && layout_is_dense(s->g->ctx, &map->layout[id]) &&
           type_bytes_hint(s->g->ctx, type) < storage_bytes(map, map->of[id]);
}

// A clone keeps the strides of a dense tensor only, and as_strided may look beyond its operand. So
// the copy is of the nearest dense part, or else of the whole, and the views are taken again.
static NodeId find_original(const Snapshots *s, NodeId id, bool whole, U32Vec *views) {
    for (; is_view(s, id); id = s->g->nodes[id].inputs[0]) {
        const Node *node = &s->g->nodes[id];
        whole |= op_has(node->op, OP_READS_STORAGE);
        if (s->copy[id] != NO_NODE &&
            s->copied_after[id] == s->latest_write[storage_group(&s->sides.storage, id)])
            break;
        if (!whole && side_of(&s->sides, id) != SIDE_BACKWARD && is_dense_part(s, id))
            break;
        VEC_PUSH(s->arena, *views, id);
    }
    return id;
}

static Str snapshot_name(const Snapshots *s, NodeId id) {
    Str name = s->g->nodes[id].name;
    return fresh_name(
        s->g->ctx,
        arena_printf(s->arena, "old_%s", role_from_name(name) == ROLE_PRIMAL ? name : "value"));
}

// It is left untagged: either half may compute it.
static void record_copy(Snapshots *s, NodeId id, NodeId copy, NodeId write) {
    s->r.to->nodes[copy].tag = TAG_NONE;
    s->copy[id] = copy;
    s->copied_after[id] = write;
}

static NodeId take_snapshot(Snapshots *s, NodeId reader, NodeId operand) {
    NodeId write = s->latest_write[storage_group(&s->sides.storage, operand)];
    U32Vec views = {0};
    NodeId id = find_original(s, operand, node_addresses_storage(s->g, reader), &views);
    if (s->copy[id] == NO_NODE || s->copied_after[id] != write) {
        NewNode clone = {"aten.clone.default", LIST_OF(NODE_VALUE(s->r.map[id])),
                         .name = snapshot_name(s, id), .helper = true};
        record_copy(s, id, build_call(&s->r, id, clone), write);
    }
    while (views.count) {
        NodeId base = s->copy[id];
        id = VEC_POP(views);
        record_copy(s, id, build_view(&s->r, id, base, snapshot_name(s, id)), write);
    }
    return s->copy[operand];
}

static bool reads_overwritten(const Snapshots *s, NodeId id) {
    for (uint32_t slot = 0; slot < s->g->nodes[id].n_inputs; slot++)
        if (needs_snapshot(s, id, slot))
            return true;
    return false;
}

static void copy_node(Snapshots *s, NodeId id) {
    const Node *node = &s->g->nodes[id];
    if (reads_overwritten(s, id)) {
        NodeId *inputs = NEW_RAW(s->arena, NodeId, node->n_inputs);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            inputs[slot] = needs_snapshot(s, id, slot) ? take_snapshot(s, id, node->inputs[slot])
                                                       : s->r.map[node->inputs[slot]];
        s->r.map[id] = graph_add_like(s->r.to, node, inputs);
    } else {
        rewrite_copy(&s->r, id);
    }
    Writes writes = s->sides.of[id].ordered ? node_writes(s->arena, s->g, id) : (Writes){0};
    for (uint32_t i = 0; i < writes.count; i++) {
        StorageId storage = storage_group(&s->sides.storage, node->inputs[writes.items[i].slot]);
        if (storage != NO_STORAGE)
            s->latest_write[storage] = id;
    }
}

const Graph *graph_with_snapshots(Arena *scratch, const Graph *g) {
    if (!may_write(g))
        return g;
    Snapshots s = {
        .arena = scratch, .g = g, .sides = sides_analyse(scratch, g, g->num_fwd_outputs)};
    s.wanted = nodes_wanted(scratch, &s.sides);
    NodeId first = g->n_inputs;
    while (first < g->count && !reads_overwritten(&s, first))
        first++;
    if (first == g->count)
        return g;
    s.r = rewrite_begin(scratch, g);
    s.latest_write = node_table(scratch, s.sides.storage.count);
    s.copy = node_table(scratch, g->count);
    s.copied_after = node_table(scratch, g->count);
    for (NodeId n = 0; n < g->count; n++)
        copy_node(&s, n);
    return s.r.to;
}
