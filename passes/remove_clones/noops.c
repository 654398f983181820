#include "passes/remove_clones/noops.h"

static bool all_items_are(const Value *list, int64_t number) {
    if (!value_is_sequence(list))
        return false;
    for (uint32_t i = 0; i < list->count; i++)
        if (list->items[i].kind != VALUE_INT || list->items[i].integer != number)
            return false;
    return true;
}

static bool holds_integers(const Type *type) {
    return type_is_tensor(type) &&
           (type->dtype->kind == DTYPE_INT || type->dtype->kind == DTYPE_UINT);
}

static bool rounds(const Op *op) {
    return op_is(op, "aten.ceil.default") || op_is(op, "aten.floor.default") ||
           op_is(op, "aten.round.default") || op_is(op, "aten.trunc.default");
}

static bool copies_first_operand(const Node *node) {
    const Op *op = node->op;
    const Value *second = value_at(&node->call->args, 1);
    if (node_operand_at(node, 0) == NO_NODE)
        return false;
    if (op_has(op, OP_POINTWISE) && second)
        return second->kind == VALUE_INT && second->integer == 1 &&
               op_is(op, "aten.pow.Tensor_Scalar");
    if (holds_integers(node->type) && rounds(op))
        return true;
    return (all_items_are(second, 1) && op_is(op, "aten.repeat.default")) ||
           (all_items_are(second, 0) && op_is(op, "aten.constant_pad_nd.default"));
}

// A scatter gives its base if the source is that very part of the base, and its source if that
// replaces everything.
static uint32_t slot_of_scatter(Arena *arena, const StorageMap *map, NodeId id) {
    const Node *node = &map->graph->nodes[id];
    NodeId base = node->inputs[0], source = node_operand_at(node, 1);
    if (source == NO_NODE || !layout_known(&map->layout[base]))
        return NO_SLOT;
    Layout target = layout_of_scattered(arena, map->graph, id, &map->layout[base]);
    if (map->of[source] == map->of[base] && layout_same(&target, &map->layout[source]) &&
        storage_read_alike(map, source, base))
        return 0;
    bool replaces_all =
        node->op->code == OP_SLICE_SCATTER && layout_same(&target, &map->layout[base]);
    return replaces_all ? 1 : NO_SLOT;
}

static bool asks_for_pinned_memory(const Node *node) {
    return value_int(dict_get(&node->call->kwargs, "pin_memory"), 0) != 0;
}

uint32_t noop_copied_slot(Arena *arena, const StorageMap *map, NodeId id) {
    const Graph *g = map->graph;
    const Node *node = &g->nodes[id];
    if (!node->n_inputs || op_has(node->op, OP_MUTATES | OP_CUSTOM))
        return NO_SLOT;
    if (op_is_scatter(node->op))
        return slot_of_scatter(arena, map, id);
    switch (node->op->code) {
    case OP_CLONE:
        return 0;
    case OP_CAST:
        return asks_for_pinned_memory(node) ? NO_SLOT : 0;
    case OP_COPY:
        return node_operand_at(node, 1) == NO_NODE ||
                       asks_for_pinned_memory(&g->nodes[node->inputs[0]])
                   ? NO_SLOT
                   : 1;
    case OP_CAT: {
        const Value *list = value_at(&node->call->args, 0);
        return value_is_sequence(list) && list->count == 1 ? 0 : NO_SLOT;
    }
    case OP_OTHER:
        return copies_first_operand(node) ? 0 : NO_SLOT;
    default:
        return NO_SLOT;
    }
}

static bool is_candidate_view(const Op *op, bool all) {
    switch (op->code) {
    case OP_ALIAS:
        return op_is(op, "aten.alias.default") || (all && op_is(op, "aten.detach.default"));
    case OP_VIEW:
    case OP_VIEW_DTYPE:
    case OP_SLICE:
        return true;
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_EXPAND:
    case OP_NARROW:
        return all;
    default:
        return false;
    }
}

bool noop_is_same_view(const StorageMap *map, NodeId id, bool all) {
    const Node *node = &map->graph->nodes[id];
    if (!is_candidate_view(node->op, all))
        return false;
    NodeId base = node->inputs[0];
    const Type *type = node->type, *from = map->graph->nodes[base].type;
    const Layout *a = &map->layout[id], *b = &map->layout[base];
    if (node->op->code == OP_ALIAS && type == from)
        return true;
    return map->of[id] == map->of[base] && type_same_sizes(type, from) &&
           type->dtype == from->dtype && layout_same(a, b) &&
           (a->rank < 4 || memcmp(a->strides, b->strides, a->rank * sizeof(Dim)) == 0);
}
