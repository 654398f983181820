#include "rewrite/lower.h"

#include "analysis/reuse/buffers.h"
#include "rewrite/lowering.h"

enum { GLANCE_DEPTH = 16 };

static const char *view_of_scatter(OpCode code) {
    switch (code) {
    case OP_SLICE_SCATTER:
        return "aten.slice.Tensor";
    case OP_SELECT_SCATTER:
        return "aten.select.int";
    case OP_DIAGONAL_SCATTER:
        return "aten.diagonal.default";
    default:
        return "aten.as_strided.default";
    }
}

// Gives the view of a scatter the sizes of its source, so that the two can be seen to coincide.
static void respell_part(Lowering *l, NodeId scatter, NodeId view) {
    Node *node = &l->r.to->nodes[view];
    if (!symbols_all(l->ctx).count || !type_is_tensor(node->type))
        return;
    Layout base = layout_of_type(l->r.to->nodes[node->inputs[0]].type, 0);
    Layout part = layout_of_scattered(l->arena, l->g, scatter, &base);
    Type respelled = *node->type;
    respelled.sizes = part.sizes;
    if (layout_known(&part) && part.rank == respelled.rank)
        node->type = type_intern(l->ctx, &respelled);
}

// A scatter's arguments are those of its view, with the source put in second place.
static bool lower_scatter(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    NodeId source = node_operand_at(node, 1);
    if (source == NO_NODE || node_operand_at(node, 0) == NO_NODE)
        return false;
    lower_targets(l, id);
    Value args = lower_expand(l, id, &node->call->args);
    Value *items = NEW_COPY(l->arena, Value, args.items + 1, args.count - 1);
    items[0] = args.items[0];
    NodeId view = lower_add_view(l, id, view_of_scatter(node->op->code),
                                 ITEMS_VALUE(VALUE_LIST, items, args.count - 1),
                                 lower_expand(l, id, &node->call->kwargs));
    respell_part(l, id, view);
    build_replace(&l->r, id,
                  (NewNode){"aten.copy_.default", LIST_OF(NODE_VALUE(view), args.items[1]),
                            .type = l->r.to->nodes[view].type});
    l->r.map[id] = args.items[0].node;
    return true;
}

static const Type *target_type(const Lowering *l, NodeId id, uint32_t slot) {
    return l->r.to->nodes[l->targets[id][slot]].type;
}

static bool lower_twin(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const WriteSite *site = l->sites.of[id];
    const Op *twin =
        site->kind == SITE_COPY ? op_get(l->ctx, "aten.copy_.default") : node_twin(l->ctx, node);
    for (uint32_t i = 0; i < site->writes.count; i++)
        if (!twin || node_mark(node, site->writes.items[i].slot) == MARK_NONE)
            return false;
    lower_targets(l, id);
    Value args = lower_expand(l, id, &node->call->args);
    Value kwargs = lower_expand(l, id, &node->call->kwargs);
    const Op *op = twin;
    const Type *type = node->type;
    if (node->op->code == OP_WITH_EFFECTS) {
        Value *items = NEW_COPY(l->arena, Value, args.items, args.count);
        items[1].op = twin;
        args.items = items;
        op = node->op;
    } else if (twin->schema && !twin->n_results) {
        type = type_of_kind(l->ctx, TYPE_NONE);
    } else if (site->results[0] == id) {
        type = target_type(l, id, site->writes.items[0].slot);
    }
    build_replace(&l->r, id, (NewNode){op->name, args, kwargs, type});
    if (site->results[0] == id && type->kind == TYPE_NONE)
        l->r.map[id] = l->targets[id][site->writes.items[0].slot];
    return true;
}

static bool is_marked(const Node *node) {
    for (uint32_t slot = 0; node->marks && slot < node->n_inputs; slot++)
        if (node->marks[slot] != MARK_NONE)
            return true;
    return false;
}

// The wrapper of a higher-order op describes its arguments by a Python object, which no text can
// hold. And Inductor can fail to unwrap a call whose sizes are dynamic.
static bool must_unwrap(const Graph *g, const Node *node) {
    OpCode code = node->op->code;
    if (code == OP_AUTO_FUNCTIONALIZED_V2 && op_has(node_called_op(node), OP_HIGHER_ORDER))
        return true;
    return (code == OP_AUTO_FUNCTIONALIZED_V2 || code == OP_TRITON_FUNCTIONAL) && for_inductor(g) &&
           symbols_all(g->ctx).count;
}

static bool lower_site(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const WriteSite *site = l->sites.of[id];
    if (!site || site->opaque || !(l->all || is_marked(node) || must_unwrap(l->g, node)))
        return false;
    switch (site->kind) {
    case SITE_SCATTER:
        return lower_scatter(l, id);
    case SITE_KERNEL:
        lower_kernel(l, id);
        return true;
    case SITE_CUSTOM:
        return lower_custom(l, id);
    default:
        return lower_twin(l, id);
    }
}

// Whether a lowered call still returns the tensors that it wrote, as all_reduce_coalesced_ does.
static bool returns_targets(const Lowering *l, NodeId site) {
    const Op *twin = node_twin(l->ctx, &l->g->nodes[site]);
    return l->sites.of[site]->kind == SITE_TWIN && twin && twin->n_results;
}

// A getitem of a lowered call: a tensor that it wrote, or one of the wrapped op's own results.
static bool lower_getitem(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    NodeId site = l->sites.parent[id], tuple = node->inputs[0];
    const Value *cloned = l->sites.cloned[id];
    if (site != NO_NODE && l->targets[site] && !returns_targets(l, site)) {
        l->r.map[id] = cloned->kind == VALUE_OPERAND ? l->targets[site][cloned->slot] : NO_NODE;
        return true;
    }
    if (l->n_own[tuple] != 1)
        return false;
    // Any other key takes an optional argument that was None, which nothing can use as a tensor.
    l->r.map[id] = l->r.map[tuple];
    if (value_int(value_at(&node->call->args, 1), -1) == 0 && node->type->kind != TYPE_UNKNOWN)
        l->r.to->nodes[l->r.map[id]].type = node->type;
    return true;
}

static bool is_self_copy(const StorageMap *map, NodeId id) {
    const Graph *g = map->graph;
    const Node *node = &g->nodes[id];
    NodeId from = node->op->code == OP_COPY_ ? node_copy_source(node) : NO_NODE;
    if (from == NO_NODE)
        return false;
    NodeId to = node->inputs[0];
    return from == to ||
           (map->of[from] != NO_STORAGE && map->of[from] == map->of[to] &&
            storage_read_alike(map, from, to) && layout_same(&map->layout[from], &map->layout[to]));
}

// The node that allocates what `id` views, or NO_NODE if a glance does not tell.
static NodeId plain_allocator(const Graph *g, NodeId id) {
    for (int depth = 0; depth < GLANCE_DEPTH && id != NO_NODE; depth++) {
        const Op *op = g->nodes[id].op;
        if (op_has(op, OP_IS_VIEW))
            id = node_operand_at(&g->nodes[id], 0);
        else if (op_has(op, OP_POINTWISE | OP_FACTORY | OP_REDUCTION) || op->code == OP_CLONE)
            return op_has(op, OP_MUTATES | OP_MAY_ALIAS | OP_CUSTOM) ? NO_NODE : id;
        else
            return op->code == OP_INPUT && !g->nodes[id].detail->storage ? id : NO_NODE;
    }
    return NO_NODE;
}

// Spares most graphs the storage analysis.
static bool may_be_self_copy(const Graph *g, const Node *node) {
    if (node->op->code != OP_COPY_)
        return false;
    NodeId to = plain_allocator(g, node_operand_at(node, 0));
    NodeId from = plain_allocator(g, node_copy_source(node));
    return to == from || to == NO_NODE || from == NO_NODE;
}

static Graph *drop_self_copies(Arena *arena, Graph *g) {
    NodeId first = 0;
    while (first < g->count && !may_be_self_copy(g, &g->nodes[first]))
        first++;
    if (first == g->count)
        return g;
    StorageMap map = storage_analyse(arena, g);
    while (first < g->count && !is_self_copy(&map, first))
        first++;
    if (first == g->count)
        return g;
    Rewriter r = rewrite_begin(arena, g);
    for (NodeId id = 0; id < g->count; id++)
        if (is_self_copy(&map, id))
            r.map[id] = r.map[g->nodes[id].inputs[0]];
        else
            rewrite_copy(&r, id);
    Graph *result = build_finish(arena, &r);
    graph_free(g);
    return result;
}

static const Graph *lower(const Graph *g, bool all) {
    Arena *arena = arena_new(g->ctx->arena);
    Lowering l = {.arena = arena,
                  .ctx = g->ctx,
                  .g = g,
                  .r = rewrite_begin(arena, g),
                  .sites = sites_find(arena, g),
                  .all = all,
                  .targets = NEW(arena, NodeId *, g->count),
                  .n_own = NEW(arena, uint32_t, g->count)};
    uint32_t room = g->count; // a scatter gains a view, and few nodes gain more
    for (NodeId id = 0; id < g->count; id++)
        room += l.sites.of[id] && (all || g->nodes[id].marks);
    graph_reserve(l.r.to, room);
    for (NodeId id = 0; id < g->count; id++) {
        bool is_getitem = g->nodes[id].op->code == OP_GETITEM;
        if (!(is_getitem ? lower_getitem(&l, id) : lower_site(&l, id)))
            build_copy(&l.r, id);
    }
    Graph *lowered = build_finish(arena, &l.r);
    arena_free(arena);
    arena = arena_new(g->ctx->arena);
    const Graph *result = drop_self_copies(arena, lowered);
    arena_free(arena);
    return result;
}

const Graph *graph_lower(const Graph *g) {
    for (NodeId id = 0; id < g->count; id++)
        if (is_marked(&g->nodes[id]) || must_unwrap(g, &g->nodes[id]))
            return lower(g, false);
    return g;
}

const Graph *graph_lower_all(const Graph *g) {
    return lower(g, true);
}
