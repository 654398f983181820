#include "analysis/needs.h"

enum {
    ORDER = 1 << NEED_ORDER,
    STRIDES = ORDER | 1 << NEED_STRIDES,
    ALIGNED = STRIDES | 1 << NEED_ALIGNMENT,
    ADDRESS = ALIGNED | 1 << NEED_ADDRESS,
};

static unsigned needs_of_other(const Op *op) {
    if (op_has(op, OP_METADATA))
        return op_has(op, OP_READS_STRIDES) ? STRIDES : 0;
    if (op_has(op, OP_CUSTOM | OP_HIGHER_ORDER | OP_NEEDS_ALIGNMENT))
        return ALIGNED;
    if (op_has(op, OP_IS_VIEW | OP_MAY_ALIAS | OP_MUTATES | OP_RANDOM | OP_COLLECTIVE |
                       OP_READS_STRIDES))
        return STRIDES;
    if (op_has(op, OP_POINTWISE | OP_REDUCTION) || op->cost == COST_MATMUL ||
        op->cost == COST_ADD_MATMUL || op->inplace_twin)
        return ORDER;
    return op_is(op, "aten.view_copy.dtype") || op_is(op, "aten.view_as_complex_copy") ? ADDRESS
                                                                                       : STRIDES;
}

static bool same_width(const Type *a, const Type *b) {
    return type_is_tensor(a) && type_is_tensor(b) && a->dtype->bytes == b->dtype->bytes;
}

// What a node needs of its first operand, and in *rest of the others.
static unsigned needs_of(const Graph *g, NodeId id, unsigned *rest) {
    const Node *node = &g->nodes[id];
    *rest = 0;
    switch (node->op->code) {
    case OP_GETITEM:
    case OP_ALIAS:
    case OP_VIEW:
    case OP_PERMUTE:
    case OP_TRANSPOSE:
    case OP_T:
    case OP_EXPAND:
    case OP_SQUEEZE:
    case OP_UNSQUEEZE:
    case OP_SLICE:
    case OP_SELECT:
    case OP_DIAGONAL:
    case OP_SPLIT:
    case OP_UNBIND:
        return 0; // whoever moves the storage works these out again
    case OP_AS_STRIDED_SCATTER:
        return ADDRESS; // of its base only
    case OP_VIEW_DTYPE:
        return same_width(node->type, g->nodes[node->inputs[0]].type) ? STRIDES : ADDRESS;
    case OP_COPY:
    case OP_COPY_:
    case OP_SLICE_SCATTER:
    case OP_SELECT_SCATTER:
    case OP_DIAGONAL_SCATTER:
        return STRIDES;
    case OP_OUTPUT:
        return *rest = STRIDES;
    default:
        return *rest = node_addresses_storage(g, id) ? ADDRESS : needs_of_other(node->op);
    }
}

// A clone that keeps its operand's offset passes its users' needs on to the operand.
static void inherit(const StorageMap *map, const Node *node, const WriteSite *site, Needs *needs) {
    for (uint32_t i = 0; i < site->writes.count; i++) {
        StorageId from = site_storage(map, site, i);
        StorageId to = map->of[node->inputs[site->writes.items[i].slot]];
        if (from == NO_STORAGE || to == NO_STORAGE)
            continue;
        for (int kind = NEED_ALIGNMENT; kind < NEED_KINDS; kind++)
            if (needs[from].by[kind] != NO_NODE)
                needs[to].by[kind] = needs[from].by[kind];
    }
}

const Needs *storage_needs(Arena *arena, const StorageMap *map, const WriteSites *sites) {
    const Graph *g = map->graph;
    Needs *needs = NEW_RAW(arena, Needs, map->count);
    memset(needs, 0xFF, map->count * sizeof *needs);
    for (NodeId id = g->count; id-- > g->n_inputs;) {
        const Node *node = &g->nodes[id];
        unsigned rest, first = needs_of(g, id, &rest);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            StorageId storage = map->of[node->inputs[slot]];
            unsigned bits = storage == NO_STORAGE ? 0 : slot ? rest : first;
            for (int kind = 0; bits >> kind; kind++)
                needs[storage].by[kind] = id;
        }
        if (sites->of[id] && site_keeps_storage(sites->of[id]))
            inherit(map, node, sites->of[id], needs);
    }
    return needs;
}
