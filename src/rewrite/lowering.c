// The small pieces that lowered calls are made of: names, views, copies and allocations.
#include "rewrite/lowering.h"

#include "shape/replay.h"

// False if it was taken already.
static bool take_name(Lowering *l, Str name) {
    while (l->taken.count <= str_index(name))
        VEC_PUSH(l->arena, l->taken, false);
    bool was_free = !l->taken.items[str_index(name)];
    l->taken.items[str_index(name)] = true;
    return was_free;
}

// Depends on the graph alone, so lowering a graph twice gives the same text.
static Str unused_name(Lowering *l, Str stem, const char *suffix) {
    for (NodeId id = l->taken.count ? l->g->count : 0; id < l->g->count; id++)
        take_name(l, l->g->nodes[id].name);
    Str first = intern(l->ctx, arena_printf(l->arena, "%s_%s", stem, suffix)), name = first;
    while (!take_name(l, name)) {
        uint32_t *number = map_slot(l->arena, &l->repeats, MAP_KEY(first));
        *number = *number == MAP_NONE ? 1 : *number + 1;
        name = intern(l->ctx, arena_printf(l->arena, "%s_%u", first, *number));
    }
    return name;
}

static NodeId add_helper(Lowering *l, NodeId id, const char *suffix, NewNode call) {
    call.name = unused_name(l, l->g->nodes[id].name, suffix);
    call.helper = true;
    return build_call(&l->r, id, call);
}

NodeId lower_add_view(Lowering *l, NodeId id, const char *op, Value args, Value kwargs) {
    return add_helper(l, id, "view", (NewNode){op, args, kwargs});
}

static NodeId add_clone(Lowering *l, NodeId id, NodeId from, const Type *type) {
    return add_helper(l, id, "clone",
                      (NewNode){"aten.clone.default", LIST_OF(NODE_VALUE(from)), .type = type});
}

static Value dims_value(Arena *arena, uint32_t count, const Dim *dims) {
    Value *items = NEW_RAW(arena, Value, count);
    for (uint32_t i = 0; i < count; i++)
        items[i] = dim_value(dims[i]);
    return ITEMS_VALUE(VALUE_LIST, items, count);
}

static const Type *at_start(Context *ctx, const Type *type) {
    Layout layout = layout_of_type(type, type->offset == DIM_UNKNOWN ? DIM_UNKNOWN : 0);
    return type_at_layout(ctx, type, &layout);
}

// The offset at which the clone of `operand` has to lie, or DIM_UNKNOWN if no user can tell.
static Dim offset_to_keep(Lowering *l, NodeId operand) {
    if (!l->needs) {
        l->map = storage_analyse(l->arena, l->g);
        l->needs = storage_needs(l->arena, &l->map, &l->sites);
    }
    StorageId storage = l->map.of[operand];
    if (storage == NO_STORAGE || l->needs[storage].by[NEED_ADDRESS] == NO_NODE ||
        !layout_known(&l->map.layout[operand]))
        return DIM_UNKNOWN;
    return l->map.layout[operand].offset;
}

// A copy with the same strides. `clone` keeps them only for a dense tensor; any other is cut out of
// a copy of the stretch of storage that it spans.
static NodeId add_copy(Lowering *l, NodeId id, NodeId operand) {
    NodeId from = l->r.map[operand];
    const Type *type = l->r.to->nodes[from].type;
    Layout layout = layout_of_type(type, 0);
    const Type *result = l->g->nodes[id].type;
    // ATen itself clones an operand that overlaps itself densely, and for some ops one with gaps.
    if (l->sites.of[id]->results[0] == id && layout_known(&layout) && result->strides &&
        type_same_sizes(result, type) && result->dtype == type->dtype &&
        !type_same_layout(result, type) && !layout_is_dense(l->ctx, &layout))
        return add_clone(l, id, from, result);
    Dim offset = offset_to_keep(l, operand), lead = offset == DIM_UNKNOWN ? 0 : offset;
    Dim span = layout_known(&layout) ? layout_span(l->ctx, &layout) : DIM_UNKNOWN;
    Dim length = dim_add(l->ctx, span, lead);
    if (length == DIM_UNKNOWN || (lead == 0 && layout_is_dense(l->ctx, &layout)))
        return add_clone(l, id, from, at_start(l->ctx, type));
    const char *as_strided = "aten.as_strided.default";
    Value start = offset == DIM_UNKNOWN ? NONE_VALUE : INT_VALUE(0);
    NodeId flat = lower_add_view(
        l, id, as_strided,
        LIST_OF(NODE_VALUE(from), LIST_OF(dim_value(length)), LIST_OF(INT_VALUE(1)), start),
        EMPTY_DICT);
    NodeId copy = add_clone(l, id, flat, at_start(l->ctx, l->r.to->nodes[flat].type));
    return lower_add_view(l, id, as_strided,
                          LIST_OF(NODE_VALUE(copy), dims_value(l->arena, type->rank, type->sizes),
                                  dims_value(l->arena, type->rank, type->strides), dim_value(lead)),
                          EMPTY_DICT);
}

static NodeId add_allocation(Lowering *l, NodeId id, NodeId operand) {
    NodeId from = l->r.map[operand];
    Node like = l->r.to->nodes[from];
    NewNode call = {"aten.empty_like.default", LIST_OF(NODE_VALUE(from)),
                    .type = at_start(l->ctx, like.type)};
    if (op_has(like.op, OP_UNINITIALIZED))
        call = (NewNode){like.op->name, node_call_expand(l->arena, &like, &like.call->args, NULL),
                         node_call_expand(l->arena, &like, &like.call->kwargs, NULL), like.type};
    return add_helper(l, id, "empty", call);
}

void lower_targets(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const Writes *writes = &l->sites.of[id]->writes;
    NodeId *targets = l->targets[id] = NEW_RAW(l->arena, NodeId, node->n_inputs);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        targets[slot] = l->r.map[node->inputs[slot]];
    for (uint32_t i = 0; i < writes->count; i++) {
        uint32_t slot = writes->items[i].slot;
        if (node_mark(node, slot) == MARK_NONE)
            targets[slot] = add_copy(l, id, node->inputs[slot]);
        else if (node_mark(node, slot) == MARK_FRESH)
            targets[slot] = add_allocation(l, id, node->inputs[slot]);
    }
}

Value lower_expand(Lowering *l, NodeId id, const Value *v) {
    Node over_targets = l->g->nodes[id];
    over_targets.inputs = l->targets[id];
    return node_call_expand(l->arena, &over_targets, v, NULL);
}
