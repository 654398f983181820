#include "target/fusion.h"

#include "ir/effects.h"
#include "support/arith.h"

// Inductor's thresholds for storing an expression.
enum {
    MOST_SHARED_READS = 4, // with several users
    MOST_READS = 8,
    LARGE_EXPRESSION = 30, // in operations
    HUGE_EXPRESSION = 100,
};

InductorLowering node_lowering(const StorageMap *map, NodeId id) {
    const Node *node = &map->graph->nodes[id];
    const Op *op = node->op;
    if (op->code == OP_INPUT || op->code == OP_ATTR || op->code == OP_GETITEM ||
        op_has(op, OP_IS_VIEW | OP_METADATA) ||
        (op_has(op, OP_SCALAR) && map->of[id] == NO_STORAGE))
        return LOWERING_NONE;
    if (op_has(op, OP_MAY_ALIAS) && node->n_inputs && map->of[id] == map->of[node->inputs[0]])
        return LOWERING_NONE;
    if (op_has(op, OP_CUSTOM | OP_HIGHER_ORDER | OP_RANDOM | OP_UNINITIALIZED))
        return LOWERING_EXTERNAL;
    if (op_has(op, OP_REDUCTION))
        return LOWERING_REDUCTION;
    if (op_has(op, OP_POINTWISE | OP_FACTORY | OP_MAY_ALIAS))
        return LOWERING_POINTWISE;
    if (op_has(op, OP_FUSIBLE) || (op->inductor & INDUCTOR_POINTWISE))
        return LOWERING_POINTWISE;
    return op->inductor & INDUCTOR_REDUCTION ? LOWERING_REDUCTION : LOWERING_EXTERNAL;
}

typedef struct LoopFinder {
    Arena *arena, *scratch;
    const StorageMap *map;
    Loops loops;
    uint8_t *lowering;     // by node
    bool *wanted, *shared; // by storage: something needs it in memory; it has several users
    NodeId *seen;          // by storage: the last node whose expression held it
    U32Vec stack;
} LoopFinder;

static void find_uses(LoopFinder *f) {
    const Graph *g = f->map->graph;
    NodeId *first_user = node_table(f->scratch, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        f->lowering[n] = (uint8_t)node_lowering(f->map, n);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            NodeId operand = node->inputs[slot];
            StorageId s = f->map->of[operand];
            if (s == NO_STORAGE)
                continue;
            f->wanted[s] |= f->lowering[n] == LOWERING_EXTERNAL;
            f->shared[s] |= first_user[operand] != NO_NODE && first_user[operand] != n;
            first_user[operand] = n;
        }
    }
}

// The node whose expression stands for the storage, or NO_NODE if it is read from memory.
static NodeId inlined_node(const LoopFinder *f, StorageId s) {
    const Storage *storage = &f->map->storages[s];
    if (storage->kind != STORAGE_FRESH || storage->allocator == NO_NODE)
        return NO_NODE;
    return f->loops.of_node[storage->allocator] == NO_LOOP ? storage->allocator : NO_NODE;
}

// Appends what the node's expression reads, and returns its number of operations.
static uint32_t gather_reads(LoopFinder *f, NodeId root) {
    const Graph *g = f->map->graph;
    uint32_t operations = 0;
    VEC_PUSH(f->scratch, f->stack, root);
    while (f->stack.count) {
        NodeId n = VEC_POP(f->stack);
        const Node *node = &g->nodes[n];
        operations +=
            1 + (node->n_inputs == 1 && node->call->args.count > 1 && node->op->code != OP_CAST);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            StorageId s = f->map->of[node->inputs[slot]];
            if (s == NO_STORAGE || f->seen[s] == root || op_has(node->op, OP_FACTORY))
                continue;
            f->seen[s] = root;
            NodeId inlined = inlined_node(f, s);
            if (inlined != NO_NODE && inlined < n) {
                VEC_PUSH(f->scratch, f->stack, inlined);
            } else {
                VEC_PUSH(f->arena, f->loops.reads, s);
                operations++;
            }
        }
    }
    return operations;
}

static bool is_stored(const LoopFinder *f, NodeId n, uint32_t reads, uint32_t operations) {
    const Op *op = f->map->graph->nodes[n].op;
    StorageId s = f->map->of[n];
    if (f->lowering[n] != LOWERING_POINTWISE || s == NO_STORAGE || f->wanted[s] ||
        op_has(op, OP_MUTATES | OP_SEEDED) || f->map->storages[s].first_write != NO_NODE)
        return true;
    if (operations > LARGE_EXPRESSION &&
        (reads > 1 || f->shared[s] || operations > HUGE_EXPRESSION))
        return true;
    return reads > (f->shared[s] ? MOST_SHARED_READS : MOST_READS);
}

static int64_t elements(const Graph *g, const Type *type) {
    if (type->kind == TYPE_TUPLE && type->count)
        type = type->items[0];
    if (!type_is_tensor(type) || !type->dtype || !type->dtype->bytes)
        return 0;
    return type_bytes_hint(g->ctx, type) / type->dtype->bytes;
}

static void add_node(LoopFinder *f, NodeId n) {
    const Graph *g = f->map->graph;
    const Node *node = &g->nodes[n];
    Loop loop = {n, f->lowering[n], .first_read = f->loops.reads.count};
    uint32_t operations = gather_reads(f, n);
    loop.n_reads = f->loops.reads.count - loop.first_read;
    if (!is_stored(f, n, loop.n_reads, operations)) {
        f->loops.reads.count = loop.first_read;
        return;
    }
    loop.points = loop.results = elements(g, node->type);
    if (loop.lowering == LOWERING_REDUCTION && node->n_inputs)
        loop.points = max_i64(loop.points, elements(g, g->nodes[node->inputs[0]].type));
    f->loops.of_node[n] = f->loops.list.count;
    VEC_PUSH(f->arena, f->loops.list, loop);
}

Loops loops_find(Arena *arena, const StorageMap *map) {
    const Graph *g = map->graph;
    LoopFinder f = {arena, arena_new(arena), map, {.of_node = node_table(arena, g->count)}};
    f.lowering = NEW_RAW(f.scratch, uint8_t, g->count);
    f.wanted = NEW(f.scratch, bool, map->count);
    f.shared = NEW(f.scratch, bool, map->count);
    f.seen = node_table(f.scratch, map->count);
    find_uses(&f);
    for (NodeId n = 0; n < g->count; n++)
        if (f.lowering[n] != LOWERING_NONE)
            add_node(&f, n);
    arena_free(f.scratch);
    return f.loops;
}
