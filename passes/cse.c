// cse: computes once what the graph computes twice.
//
//     a = sin(x)              a = sin(x)
//     b = sin(x)       ->     return a * a
//     return a * b
//
// It leaves alone effects, draws, `empty` and unknown ops; a tensor that is written, or that an op
// clones in order to write (sharing it would force that copy); a value whose operand is written in
// between; two tensors that are both returned; nodes that the partitioner must tell apart; and
// nodes whose annotations differ, such as their stream or memory pool.
#include "passes/cse.h"

#include "analysis/storage.h"
#include "ir/effects.h"
#include "ir/rewrite.h"
#include "passes/dce.h"
#include "passes/pass.h"
#include "support/hash.h"

enum Fact {
    OWNS_WRITTEN = 1,  // it allocates a storage that may be written
    OWNS_RETURNED = 2, // or one that an output lies in
    IS_OUTPUT = 4,
    FEEDS_BACKWARD = 8,
};

enum { NEAR = 2 };

typedef struct Merger {
    const Graph *g;
    StorageMap storage;
    uint8_t *facts;
    NodeId *first; // by node: the one that stands for it
    // The nodes that later ones may repeat. The first few with each last operand are in `near`,
    // which is read in order and so stays in the cache; the rest are in `table`, by their hash.
    NodeId *near, *table;
    uint32_t mask;
    NodeId last_unseen_write; // the latest write that may have reached any uncertain storage
} Merger;

static void note_storage_facts(Arena *scratch, Merger *m) {
    const Graph *g = m->g;
    for (StorageId s = 0; s < m->storage.count; s++) {
        const Storage *storage = &m->storage.storages[s];
        m->facts[storage->allocator] |=
            (storage->first_write != NO_NODE || storage->uncertain ? OWNS_WRITTEN : 0) |
            (storage->returned ? OWNS_RETURNED : 0);
    }
    for (NodeId n = 0; n < g->count; n++) {
        const Op *op = g->nodes[n].op;
        if (op_has(op, OP_POINTWISE) ||
            !(op->inplace_twin || op_is_scatter(op) || op_wraps_call(op)))
            continue;
        Writes writes = node_functional_writes(scratch, g, n);
        for (uint32_t i = 0; i < writes.count; i++) {
            StorageId s = m->storage.of[g->nodes[n].inputs[writes.items[i].slot]];
            if (s != NO_STORAGE)
                m->facts[m->storage.storages[s].allocator] |= OWNS_WRITTEN;
        }
    }
}

static void note_output_facts(Merger *m) {
    const Graph *g = m->g;
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        NodeId output = graph_output_node(g, i);
        bool is_gradient = g->kind == GRAPH_JOINT && i >= g->num_fwd_outputs;
        if (output != NO_NODE)
            m->facts[output] |= IS_OUTPUT | (is_gradient ? FEEDS_BACKWARD : 0);
    }
    for (NodeId n = g->count; n-- > 0;)
        for (uint32_t slot = 0; (m->facts[n] & FEEDS_BACKWARD) && slot < g->nodes[n].n_inputs;
             slot++)
            m->facts[g->nodes[n].inputs[slot]] |= FEEDS_BACKWARD;
}

static bool is_candidate(const Merger *m, NodeId id) {
    const Node *node = &m->g->nodes[id];
    OpCode code = node->op->code;
    if (code == OP_INPUT || code == OP_OUTPUT || (code == OP_ATTR && !node->detail->target))
        return false;
    // Of two equal views, t_ changes only the one that it is given.
    if (m->storage.of[id] != NO_STORAGE && m->storage.storages[m->storage.of[id]].reshaped)
        return false;
    // The results of an op that is merged must be merged too, and those of any other cannot match.
    if (code == OP_GETITEM && !type_is_tensor(m->g->nodes[node->inputs[0]].type))
        return true;
    return !(m->facts[id] & OWNS_WRITTEN) && !(node->flags & NODE_WAS_IN_PLACE) &&
           !node->detail->n_binds && !op_has(node->op, OP_UNINITIALIZED | OP_SEEDED) &&
           op_has(node_called_op(node), OP_KNOWN) && !node_has_effect(m->g, id) &&
           !node_is_random(m->g, id);
}

// Nodes of different kinds are never merged: a forward-only value that came to feed the backward
// would have to be saved, and a pin or policy would be lost.
static uint64_t kind_of(const Merger *m, NodeId id) {
    const Node *node = &m->g->nodes[id];
    uint64_t pin = node->tag >= TAG_MUST_BE_FORWARD ? node->tag : 0;
    return (uint64_t)node->detail->region << 24 | (uint64_t)node->flags << 16 |
           (uint64_t)node->policy << 8 | pin << 4 | (m->facts[id] & FEEDS_BACKWARD);
}

static bool same_computation(const Merger *m, NodeId a, NodeId b) {
    const Node *x = &m->g->nodes[a], *y = &m->g->nodes[b];
    if (x->op != y->op || x->call != y->call || x->type != y->type ||
        x->detail->kernel != y->detail->kernel || x->detail->target != y->detail->target ||
        x->detail->extra != y->detail->extra || kind_of(m, a) != kind_of(m, b))
        return false;
    for (uint32_t slot = 0; slot < x->n_inputs; slot++)
        if (m->first[x->inputs[slot]] != m->first[y->inputs[slot]])
            return false;
    return true;
}

static NodeId *find(const Merger *m, NodeId id) {
    const Node *node = &m->g->nodes[id];
    NodeId last = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        last = m->first[node->inputs[slot]] > last ? m->first[node->inputs[slot]] : last;
    for (NodeId *entry = &m->near[NEAR * last], *end = entry + NEAR; entry < end; entry++)
        if (*entry == NO_NODE || same_computation(m, *entry, id))
            return entry;
    uint64_t hash = hash_mix(MAP_PAIR(node->op->index, node->call->index), kind_of(m, id));
    hash = hash_pointer(hash_pointer(hash, node->detail->target), node->type);
    hash = hash_pointer(hash, node->detail->extra);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        hash = hash_mix(hash, m->first[node->inputs[slot]]);
    uint32_t at = (uint32_t)(hash >> 16) & m->mask;
    while (m->table[at] != NO_NODE && !same_computation(m, m->table[at], id))
        at = (at + 1) & m->mask;
    return &m->table[at];
}

static bool may_merge(const Merger *m, NodeId earlier, NodeId id) {
    const Node *node = &m->g->nodes[id];
    if (m->facts[earlier] & m->facts[id] & (OWNS_RETURNED | IS_OUTPUT))
        return false;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        StorageId s = m->storage.of[node->inputs[slot]];
        if (s == NO_STORAGE)
            continue;
        const Storage *storage = &m->storage.storages[s];
        if (storage->uncertain && m->last_unseen_write > earlier)
            return false;
        if (storage->first_write < id && storage->last_write > earlier &&
            node_reads(m->g, id, slot))
            return false;
    }
    return true;
}

static bool merge(Merger *m, NodeId id) {
    const Graph *g = m->g;
    const Op *op = g->nodes[id].op;
    if (!op_has(op, OP_KNOWN) ||
        op_has(node_called_op(&g->nodes[id]), OP_MUTATES | OP_KEEPS_STATISTICS) ||
        (op_has(op, OP_HIGHER_ORDER) && node_has_effect(g, id)))
        m->last_unseen_write = id;
    if (!is_candidate(m, id))
        return false;
    NodeId *entry = find(m, id), earlier = *entry;
    if (earlier == NO_NODE || !may_merge(m, earlier, id) ||
        !rewrite_allowed(g, id, "merge repeated node")) {
        *entry = id;
        return false;
    }
    m->first[id] = earlier;
    m->facts[earlier] |= m->facts[id];
    remark(g, id, VERDICT_REMOVED, type_bytes_hint(g->ctx, g->nodes[id].type), earlier,
           arena_printf(g->ctx->arena, "%s has the same value", g->nodes[earlier].name));
    return true;
}

// `keep` is NULL to keep every node.
static const Graph *merge_all(Arena *scratch, const Graph *g, const bool *keep, bool changed,
                              bool merges) {
    Merger m = {g, storage_analyse(scratch, g), NEW(scratch, uint8_t, g->count),
                NEW_RAW(scratch, NodeId, g->count), .mask = 15};
    while (m.mask < 2 * g->count)
        m.mask = 2 * m.mask + 1;
    m.near = node_table(scratch, NEAR * g->count);
    m.table = node_table(scratch, m.mask + 1);
    note_storage_facts(scratch, &m);
    note_output_facts(&m);
    for (NodeId n = 0; n < g->count; n++) {
        m.first[n] = n;
        if (merges && (!keep || keep[n]))
            changed |= merge(&m, n);
    }
    if (!changed)
        return g;
    Rewriter r = rewrite_begin(scratch, g);
    for (NodeId n = 0; n < g->count; n++)
        if (m.first[n] != n)
            r.map[n] = r.map[m.first[n]];
        else if (!keep || keep[n])
            rewrite_copy(&r, n);
    return r.to;
}

const Graph *graph_simplify(Arena *scratch, const Graph *g) {
    bool removed = false;
    const bool *keep = dce_keep(scratch, g, &removed);
    bool merges = !option_flag(&g->ctx->options, "keep-repeats", false);
    return merge_all(scratch, g, keep, removed, merges);
}

static Status rewrite(const Graph *g, Arena *scratch, const Graph **result) {
    *result = merge_all(scratch, g, NULL, false, true);
    return STATUS_OK;
}

const Pass pass_cse = {"cse", "compute once what is computed twice", .rewrite = rewrite};
