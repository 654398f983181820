// Gives each tensor a storage and a layout in it, in one walk. storage.c then joins the storages.
#include "analysis/storage.h"

#include "ir/effects.h"
#include "support/arith.h"

typedef struct Placer {
    Arena *arena, *scratch;
    const Graph *g;
    StorageMap map;
    bool *is_indexed; // a getitem takes it apart
    Map shared;       // input storage numbers, attr names and getitem keys, to their first node
    NodeId writes_of; // the node whose functional writes are at hand
    Writes writes;
} Placer;

static bool holds_tensor(const Placer *a, NodeId id) {
    const Node *node = &a->g->nodes[id];
    if (node->type->kind != TYPE_UNKNOWN)
        return type_is_tensor(node->type);
    const Op *op = node->op;
    if (a->is_indexed[id] || node->detail->subgraph || op_has(op, OP_METADATA) ||
        op->code == OP_OUTPUT || op_wraps_call(op))
        return op->code == OP_WAIT;
    if (op_has(op, OP_SCALAR)) {
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            if (a->map.of[node->inputs[slot]] != NO_STORAGE)
                return true;
        return false;
    }
    return !op->schema ||
           (op->n_results == 1 && op->results[0].is_tensor && !op->results[0].is_list);
}

static Dim extent_bytes(Context *ctx, const Type *type, Dim offset) {
    Dim span = type_span_bytes(ctx, type);
    if (offset == 0 || offset == DIM_UNKNOWN || span == DIM_UNKNOWN)
        return span;
    return dim_add(ctx, span, dim_mul(ctx, offset, type->dtype->bytes));
}

static bool has_bit(const Type *type) {
    return type->special && (strstr(type->special, "conj") || strstr(type->special, "neg"));
}

// Conjugating a real tensor does nothing, but its negative bit may be passed on.
static bool flips_bit(const Placer *a, NodeId maker, const Type *result) {
    const Node *node = &a->g->nodes[maker];
    return op_has(node->op, OP_FLIPS_BIT) &&
           (!type_is_tensor(result) || result->dtype->kind == DTYPE_COMPLEX ||
            op_is(node->op, "aten._neg_view") ||
            (node->n_inputs && a->map.flipped[node->inputs[0]]));
}

static void allocate(Placer *a, NodeId id, StorageKind kind, NodeId allocator, Dim offset) {
    const Type *type = a->g->nodes[id].type;
    if (type_is_tensor(type) && type->offset != DIM_UNKNOWN)
        offset = type->offset;
    a->map.of[id] = a->map.count;
    a->map.layout[id] = layout_of_type(type, offset);
    a->map.flipped[id] = has_bit(type) || flips_bit(a, allocator, type);
    a->map.storages[a->map.of[id]] = (Storage){.kind = kind,
                                               .group = a->map.count++,
                                               .owner = id,
                                               .allocator = allocator,
                                               .bytes = extent_bytes(a->g->ctx, type, offset),
                                               .last_use = id,
                                               .first_write = NO_NODE,
                                               .last_write = NO_NODE};
}

static void same_as(Placer *a, NodeId id, NodeId other) {
    a->map.of[id] = a->map.of[other];
    a->map.layout[id] = a->map.layout[other];
    a->map.flipped[id] = a->map.flipped[other];
}

// The first node that had this key, or NO_NODE if `id` is the first.
static NodeId earlier(Placer *a, uint64_t key, NodeId id) {
    uint32_t *first = map_slot(a->scratch, &a->shared, key);
    *first = *first == MAP_NONE ? id : *first;
    return *first == id ? NO_NODE : *first;
}

static void place_leaf(Placer *a, NodeId id) {
    const Node *node = &a->g->nodes[id];
    const NodeDetail *detail = node->detail;
    NodeId first = NO_NODE;
    if (detail->storage)
        first = earlier(a, MAP_PAIR(NO_NODE, detail->storage), id);
    else if (node->op->code == OP_ATTR && detail->target)
        first = earlier(a, MAP_PAIR(NO_NODE - 1, str_index(detail->target)), id);
    allocate(a, id, node->op->code == OP_INPUT ? STORAGE_INPUT : STORAGE_CONSTANT, id, 0);
    if (first == NO_NODE)
        return;
    Dim bytes = a->map.storages[--a->map.count].bytes;
    Storage *storage = &a->map.storages[a->map.of[id] = a->map.of[first]];
    storage->bytes = dim_max(a->g->ctx, storage->bytes, bytes);
}

static bool keeps_offset(OpCode code) {
    return code == OP_ALIAS || code == OP_VIEW || code == OP_RESHAPE || code == OP_PERMUTE ||
           code == OP_TRANSPOSE || code == OP_T || code == OP_EXPAND || code == OP_SQUEEZE ||
           code == OP_UNSQUEEZE || code == OP_UNFOLD;
}

// The annotation gives the sizes and strides where there is one, and the op gives the offset.
static void place_view(Placer *a, NodeId id, NodeId base) {
    const Node *node = &a->g->nodes[id];
    const Layout *viewed = &a->map.layout[base];
    Layout layout = layout_of_type(node->type, viewed->offset);
    if (!keeps_offset(node->op->code) || !layout_known(&layout) || !layout_known(viewed)) {
        Layout computed = layout_of_view(a->arena, a->g, id, viewed);
        Dim offset = layout_known(&computed) ? computed.offset : DIM_UNKNOWN;
        if (!layout_known(&layout))
            layout = computed;
        else
            layout.offset = offset == DIM_UNKNOWN ? node->type->offset : offset;
    }
    a->map.of[id] = a->map.of[base];
    a->map.layout[id] = layout;
    a->map.flipped[id] =
        a->map.flipped[base] || flips_bit(a, id, node->type) || has_bit(node->type);
    // Where the schema does not say that it is a view, PyTorch first resolves the bit in a copy.
    const Op *op = node->op->code == OP_GETITEM ? a->g->nodes[base].op : node->op;
    if (a->map.flipped[base] && op->n_params && !op->params[0].alias)
        a->map.storages[a->map.of[id]].uncertain = true;
}

// Everything that the node takes may be in what it returns, or be kept by it.
static void doubt_operands(Placer *a, const Node *node) {
    a->map.may_join = true;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (a->map.of[node->inputs[slot]] != NO_STORAGE)
            a->map.storages[a->map.of[node->inputs[slot]]].uncertain = true;
}

static bool is_opaque(const Node *node) {
    const Op *op = node->op->code == OP_WITH_EFFECTS ? node_called_op(node) : node->op;
    return !op_has(op, OP_KNOWN) || op_has(op, OP_RESHAPES_IN_PLACE) ||
           (op_has(op, OP_MAY_ALIAS) && op->code != OP_RESHAPE) ||
           (op_has(op, OP_HIGHER_ORDER) && op_is(op, "higher_order.invoke_subgraph"));
}

static void allocate_result(Placer *a, NodeId id, NodeId maker, Dim offset, bool doubtful) {
    const Op *op = a->g->nodes[maker].op;
    allocate(a, id, STORAGE_FRESH, maker, offset);
    a->map.may_join |= op_has_subgraphs(op);
    if (doubtful || is_opaque(&a->g->nodes[maker])) {
        a->map.storages[a->map.of[id]].uncertain = true;
        doubt_operands(a, &a->g->nodes[maker]);
    }
}

// A clone that keeps its original's strides keeps its offset too.
static Dim clone_offset(const Placer *a, NodeId id, NodeId original) {
    const Layout *from = &a->map.layout[original];
    bool kept = layout_known(from) && from->offset != 0 &&
                type_same_layout(a->g->nodes[id].type, a->g->nodes[original].type) &&
                layout_is_injective(a->g->ctx, from);
    return kept ? from->offset : 0;
}

bool storage_reshape_copies(const StorageMap *map, NodeId id) {
    const Node *node = &map->graph->nodes[id];
    return node->n_inputs &&
           dim_is_constant(layout_span(map->graph->ctx, &map->layout[node->inputs[0]]));
}

static void place_reshape(Placer *a, NodeId id, NodeId base) {
    const Layout *from = &a->map.layout[base];
    Layout view = layout_of_view(a->scratch, a->g, id, from);
    if (layout_known(&view))
        place_view(a, id, base);
    else
        allocate_result(a, id, id, 0, !storage_reshape_copies(&a->map, id));
}

// The operand that result `index` of the called op is, by its schema; or NO_NODE.
static NodeId returned_operand(const Node *node, int64_t index) {
    const Op *op = node->op->code == OP_WITH_EFFECTS ? node_called_op(node) : node->op;
    bool one_list = op->n_results == 1 && op->results[0].is_list;
    if (index < 0 || (!one_list && index >= op->n_results))
        return NO_NODE;
    if (op->code == OP_WAIT)
        return node_operand(node, node_called_param(node, 0));
    char alias = op_has(op, OP_MUTATES) ? op->results[one_list ? 0 : index].alias : 0;
    for (uint32_t i = 0; alias && i < op->n_params; i++)
        if (op->params[i].alias == alias) {
            const Value *v = node_called_param(node, i);
            return node_operand(node, one_list ? value_at(v, (uint32_t)index) : v);
        }
    return NO_NODE;
}

// The operand whose written clone is that result of `maker`; or NO_NODE.
static NodeId cloned_operand(Placer *a, NodeId maker, const Value *key) {
    if (a->writes_of != maker)
        a->writes = node_functional_writes(a->scratch, a->g, maker);
    a->writes_of = maker;
    for (uint32_t i = 0; i < a->writes.count; i++)
        if (value_equal(&a->writes.items[i].result, key))
            return a->g->nodes[maker].inputs[a->writes.items[i].slot];
    return NO_NODE;
}

// ATen resizes such an argument if it has to, and a few ops restride one of the right size.
static bool has_out_argument(const Op *op) {
    const Param *last = op->n_params ? &op->params[op->n_params - 1] : NULL;
    return last && last->written && last->keyword_only && text_starts(op->name, "aten.");
}

// For a node that returns the very operand that it writes. addbmm_ resizes one that it broadcasts.
static void place_written(Placer *a, NodeId id, NodeId operand, const Op *op) {
    const Type *before = a->g->nodes[operand].type, *after = a->g->nodes[id].type;
    same_as(a, id, operand);
    bool resized = has_out_argument(op)
                       ? !type_same_layout(before, after)
                       : op->cost == COST_ADD_MATMUL && !type_same_sizes(before, after);
    if (!resized && !op_has(op, OP_RESHAPES_IN_PLACE))
        return;
    Storage *storage = &a->map.storages[a->map.of[id]];
    storage->uncertain = storage->reshaped = true;
    a->map.layout[id] = UNKNOWN_LAYOUT;
}

static void place_item(Placer *a, NodeId id) {
    const Node *node = &a->g->nodes[id];
    NodeId tuple = node->inputs[0], maker = tuple;
    const Value *key = &node->call->args.items[1];
    // A list within a tuple. Deeper ones do not occur.
    if (a->g->nodes[maker].op->code == OP_GETITEM && a->map.of[maker] == NO_STORAGE)
        maker = a->g->nodes[maker].inputs[0];
    const Node *made_by = &a->g->nodes[maker];
    if (type_is_tensor(a->g->nodes[tuple].type)) { // indexing, before it is traced to ATen
        allocate_result(a, id, id, 0, true);
        return;
    }
    if (a->map.of[tuple] != NO_STORAGE) {
        place_view(a, id, tuple);
        return;
    }
    NodeId same =
        node->n_inputs == 1 ? earlier(a, MAP_PAIR(tuple, node->call->index), id) : NO_NODE;
    NodeId original = NO_NODE;
    if (same == NO_NODE && op_wraps_call(made_by->op))
        original = cloned_operand(a, maker, key);
    if (same == NO_NODE && made_by->op->inplace_twin &&
        text_is(made_by->op->brief, "_foreach_copy"))
        original = node_operand(made_by, value_at(node_param(made_by, 0), value_int(key, -1)));
    if (same == NO_NODE && original == NO_NODE && made_by->op->code == OP_TRITON_FUNCTIONAL)
        same = node_operand(made_by, dict_get(launch_arguments(made_by), value_text(key)));
    int64_t index = max_i64(value_int(key, -1), -1);
    if (same == NO_NODE)
        same = returned_operand(made_by,
                                index - (made_by->op->code == OP_WITH_EFFECTS && maker == tuple));
    if (same != NO_NODE && a->map.of[same] != NO_STORAGE)
        place_written(a, id, same, made_by->op);
    else
        allocate_result(a, id, maker, original == NO_NODE ? 0 : clone_offset(a, id, original),
                        false);
}

// Such as is_set_to, whose answer would change if two tensors came to share memory.
static bool compares_storages(const Op *op) {
    return op_has(op, OP_READS_STORAGE) && !op_has(op, OP_METADATA);
}

static void place(Placer *a, NodeId id) {
    const Node *node = &a->g->nodes[id];
    const Op *op = node->op;
    NodeId first = node->n_inputs ? node->inputs[0] : NO_NODE;
    bool first_is_tensor = first != NO_NODE && a->map.of[first] != NO_STORAGE;
    if (!holds_tensor(a, id)) {
        if (op_has(op, OP_IS_VIEW) && first_is_tensor)
            same_as(a, id, first);
        else if (is_opaque(node) || compares_storages(op))
            doubt_operands(a, node);
    } else if (op->code == OP_INPUT || op->code == OP_ATTR) {
        place_leaf(a, id);
    } else if (op->code == OP_GETITEM) {
        place_item(a, id);
    } else if (op_has(op, OP_IS_VIEW) && first_is_tensor) {
        place_view(a, id, first);
    } else if (op->code == OP_RESHAPE && first_is_tensor) {
        place_reshape(a, id, first);
    } else {
        NodeId same = returned_operand(node, 0);
        bool is_clone = first_is_tensor && (op_is_scatter(op) || op->code == OP_COPY);
        if (same == NO_NODE || a->map.of[same] == NO_STORAGE) {
            allocate_result(a, id, id, is_clone ? clone_offset(a, id, first) : 0, false);
            return;
        }
        place_written(a, id, same, op);
        if (op_has(op, OP_RESHAPES_IN_PLACE))
            doubt_operands(a, node);
    }
}

static void record_uses(Placer *a, NodeId id) {
    const Node *node = &a->g->nodes[id];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        StorageId used = a->map.of[node->inputs[slot]];
        if (used == NO_STORAGE)
            continue;
        a->map.storages[used].last_use = id;
        a->map.storages[used].returned |= node->op->code == OP_OUTPUT;
    }
    Writes writes = node_writes(a->scratch, a->g, id);
    for (uint32_t i = 0; i < writes.count; i++) {
        StorageId written = a->map.of[node->inputs[writes.items[i].slot]];
        if (written == NO_STORAGE)
            continue;
        Storage *storage = &a->map.storages[written];
        storage->first_write = storage->first_write == NO_NODE ? id : storage->first_write;
        storage->last_write = id;
        if (op_has(node_called_op(node), OP_RESHAPES_IN_PLACE) ||
            has_out_argument(node_called_op(node)))
            storage->uncertain = storage->reshaped = true;
    }
}

StorageMap storage_place(Arena *arena, const Graph *g) {
    Placer a = {.arena = arena, .scratch = arena_new(arena), .g = g, .writes_of = NO_NODE};
    a.map = (StorageMap){g, node_table(arena, g->count), NEW(arena, Layout, g->count),
                         NEW(arena, bool, g->count), NEW_RAW(arena, Storage, g->count)};
    a.is_indexed = NEW(a.scratch, bool, g->count);
    for (NodeId n = 0; n < g->count; n++)
        if (g->nodes[n].op->code == OP_GETITEM)
            a.is_indexed[g->nodes[n].inputs[0]] = true;
    for (NodeId n = 0; n < g->count; n++) {
        place(&a, n);
        record_uses(&a, n);
    }
    arena_free(a.scratch);
    return a.map;
}
