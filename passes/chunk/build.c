// Puts regions into loops. A body holds copies of the region's nodes, which take the sizes of the
// rows from its inputs, so that it runs on any number of rows. The originals are left to die.
#include "analysis/live.h"
#include "passes/chunk/region.h"
#include "rewrite/builder.h"

typedef struct BodyInput {
    Value operand, split; // in terms of the old graph
} BodyInput;

typedef struct LoopBuilder {
    Arena *arena;
    Context *ctx;
    const Graph *g;
    const Region *region;
    const RegionLoop *loop;
    Graph *body;
    VEC(BodyInput) inputs;
    Map copies; // by node of the old graph: its copy in the body
} LoopBuilder;

// The sizes of the dimensions that are rows, and None for the others.
static Value row_sizes(Context *ctx, const Type *type, DimSet dims) {
    Value list = EMPTY_LIST;
    for (uint32_t d = 0; d < type->rank; d++)
        value_push(ctx, &list, dims_have(dims, d) ? dim_value(type->sizes[d]) : NONE_VALUE);
    return list;
}

static Value body_input(LoopBuilder *b, Value operand, Value split) {
    for (uint32_t i = 0; i < b->inputs.count; i++)
        if (value_equal(&b->inputs.items[i].operand, &operand) &&
            value_equal(&b->inputs.items[i].split, &split))
            return NODE_VALUE(i);
    VEC_PUSH(b->arena, b->inputs, (BodyInput){operand, split});
    return NODE_VALUE(b->inputs.count - 1);
}

static Value size_input(LoopBuilder *b, Dim size, const char *split) {
    return split || dim_is_symbolic(size)
               ? body_input(b, dim_value(size), string_value(b->ctx, split))
               : dim_value(size);
}

// In a chunk, the last of the rows' dimensions has all of its rows, and the others have size 1.
static Value chunk_sizes(LoopBuilder *b, const Type *type, DimSet dims) {
    const char *last = dims_product(b->ctx, type, dims) == b->region->rows ? "rows" : "kept";
    Value list = EMPTY_LIST;
    for (uint32_t d = 0; d < type->rank; d++) {
        const char *split = !dims_have(dims, d) ? NULL : dims >> d == 1 ? last : "one";
        value_push(b->ctx, &list, size_input(b, type->sizes[d], split));
    }
    return list;
}

// Constants and iotas cost less to make in each chunk than to read.
static bool is_generated(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    while (op_reshapes(node->op) && node->n_inputs == 1 && !node->type->special)
        node = &g->nodes[node->inputs[0]];
    return !node->n_inputs && (op_is(node->op, "aten.full") || op_is(node->op, "prims.iota") ||
                               op_is(node->op, "aten.scalar_tensor"));
}

static NodeId copy_node(LoopBuilder *b, NodeId id, const Placement *placement);

static Value body_operand(LoopBuilder *b, const Node *node, uint32_t slot, const Placement *p) {
    NodeId id = node->inputs[slot];
    const Type *type = b->g->nodes[id].type;
    OperandPlacement wanted = p ? p->operands[slot] : (OperandPlacement){SPLIT_NONE};
    if (loop_has(b->loop, id) || (wanted.split == SPLIT_NONE && is_generated(b->g, id)))
        return NODE_VALUE(map_get(&b->copies, id) == MAP_NONE ? copy_node(b, id, NULL)
                                                              : map_get(&b->copies, id));
    return body_input(b, NODE_VALUE(id),
                      wanted.split == SPLIT_ROWS        ? row_sizes(b->ctx, type, wanted.dims)
                      : wanted.split == SPLIT_BROADCAST ? row_sizes(b->ctx, node->type, p->dims)
                      : wanted.split == SPLIT_REPEATED  ? string_value(b->ctx, "repeated")
                                                        : NONE_VALUE);
}

static Value body_value(LoopBuilder *b, const Node *node, const Value *v, const Placement *p) {
    if (v->kind == VALUE_OPERAND)
        return body_operand(b, node, v->slot, p);
    if (v->kind == VALUE_SYMBOLIC)
        return size_input(b, v->dim, NULL);
    if (v->kind < VALUE_LIST)
        return *v;
    Value *items = NEW_RAW(b->arena, Value, value_width(v));
    for (uint32_t i = 0; i < value_width(v); i++)
        items[i] = body_value(b, node, &v->items[i], p);
    return ITEMS_VALUE(v->kind, items, v->count);
}

// `placement` is NULL for a node without rows.
static NodeId copy_node(LoopBuilder *b, NodeId id, const Placement *placement) {
    const Node *old = &b->g->nodes[id];
    Node node = *old;
    Value args = EMPTY_LIST, kwargs = EMPTY_DICT;
    bool reshapes = placement && op_reshapes(old->op), fills = op_is(old->op, "aten.full");
    if (reshapes || (placement && (fills || old->op->code == OP_EXPAND))) {
        // A chunk's strides may differ from the whole's, and its sizes of 1 must not be squeezed.
        node.op = reshapes ? op_get(b->ctx, "aten.reshape.default") : old->op;
        if (!fills)
            value_push(b->ctx, &args, body_operand(b, old, 0, placement));
        value_push(b->ctx, &args, chunk_sizes(b, old->type, placement->dims));
        if (fills) {
            value_push(b->ctx, &args, body_value(b, old, node_param(old, 1), placement));
            kwargs = old->call->kwargs;
        }
    } else if (placement && placement->slices_rows) {
        for (uint32_t i = 0; i <= (uint32_t)op_param_index(old->op, "dim"); i++)
            value_push(b->ctx, &args, body_value(b, old, node_param(old, i), placement));
        value_push(b->ctx, &args, size_input(b, slice_bound(b->g, id, false), "start"));
        value_push(b->ctx, &args, size_input(b, slice_bound(b->g, id, true), "stop"));
    } else {
        args = body_value(b, old, &old->call->args, placement);
        kwargs = body_value(b, old, &old->call->kwargs, placement);
    }
    node.tag = node.policy = 0;
    node.detail = NULL;
    NodeId copy = graph_add(b->body, &node, args, kwargs);
    map_put(b->arena, &b->copies, id, copy);
    return copy;
}

static void copy_nodes(LoopBuilder *b) {
    b->copies = (Map){0};
    for (uint32_t i = 0; i < b->loop->body.count; i++) {
        NodeId id = b->loop->body.items[i];
        copy_node(b, id, &region_node(b->region, id)->placement);
    }
}

// Inputs come first in a graph, so a first copy of the nodes only finds out what they are.
static const Graph *build_body(LoopBuilder *b) {
    b->body = graph_new(b->g->module, GRAPH_PLAIN, NULL);
    copy_nodes(b);
    graph_free(b->body);
    Graph *body = graph_new(b->g->module, GRAPH_PLAIN, fresh_name(b->ctx, "chunk_body"));
    b->body = body;
    for (uint32_t i = 0; i < b->inputs.count; i++) {
        const Value *operand = &b->inputs.items[i].operand;
        const Node *old = operand->kind == VALUE_NODE ? &b->g->nodes[operand->node] : NULL;
        Str split = value_text(&b->inputs.items[i].split);
        const char *stem = old ? old->name : split ? split : "size";
        Node input = {
            intern(b->ctx, arena_printf(b->arena, "in%u_%s", i, stem)), op_get(b->ctx, "input"),
            old ? old->type : type_scalar(b->ctx, TYPE_INT, node_dim(b->g, NULL, operand))};
        graph_add(body, &input, EMPTY_LIST, EMPTY_DICT);
    }
    copy_nodes(b);
    Value results = EMPTY_LIST;
    for (uint32_t i = 0; i < b->loop->results.count; i++)
        value_push(b->ctx, &results, NODE_VALUE(map_get(&b->copies, b->loop->results.items[i])));
    graph_finish(body, results);
    return body;
}

typedef struct Chunker {
    Arena *arena;
    const Regions *regions;
    Rewriter r;
    NodeId *unscaled; // by node of the backward: its latest copy for a tangent of 1
    NodeId *tangent;  // by result that was taken in the forward: what it is still to be scaled by
} Chunker;

static void copy_once(Chunker *c, NodeId id) {
    const Node *node = &c->r.from->nodes[id];
    if (c->r.map[id] != NO_NODE)
        return;
    if (c->tangent[id] != NO_NODE)
        build_replace(&c->r, id,
                      (NewNode){"aten.mul.Tensor",
                                LIST_OF(NODE_VALUE(c->unscaled[id]), NODE_VALUE(c->tangent[id])),
                                .type = node->type});
    else if (node_asks_size(node) && dim_is_symbolic(node->type->value))
        build_replace(&c->r, id, // so that it keeps no wide tensor alive
                      (NewNode){"operator.add", LIST_OF(dim_value(node->type->value), INT_VALUE(0)),
                                .type = node->type});
    else
        rewrite_copy(&c->r, id);
}

static NodeId loop_operand(const Chunker *c, const RegionLoop *loop, NodeId id) {
    return loop->tangent != NO_NODE && c->regions->scaled[id] ? c->unscaled[id] : c->r.map[id];
}

static NodeId in_forward(Chunker *c, NodeId added) {
    c->r.to->nodes[added].tag = TAG_FORWARD;
    c->r.to->nodes[added].policy = POLICY_NONE;
    return added;
}

static void add_unit_tangent(Chunker *c, NodeId tangent) {
    Context *ctx = c->r.to->ctx;
    const Type *type = c->r.from->nodes[tangent].type;
    Value options = EMPTY_DICT;
    dict_put(ctx, &options, "dtype", (Value){.kind = VALUE_DTYPE, .dtype = type->dtype});
    if (type->device)
        dict_put(ctx, &options, "device", (Value){.kind = VALUE_DEVICE, .text = type->device});
    NewNode one = {"aten.full.default", LIST_OF(EMPTY_LIST, INT_VALUE(1)), options, type,
                   fresh_name(ctx, "unit_tangent")};
    c->unscaled[tangent] = in_forward(c, build_call(&c->r, tangent, one));
}

static void hoist(Chunker *c, const RegionLoop *loop, NodeId id) {
    const Node *old = &c->r.from->nodes[id];
    if (loop->tangent == NO_NODE || !c->regions->scaled[id]) {
        copy_once(c, id);
        return;
    }
    Node node = *old;
    node.name = fresh_name(c->r.to->ctx, arena_printf(c->arena, "%s_unit", old->name));
    NodeId *inputs = NEW_RAW(c->arena, NodeId, old->n_inputs);
    for (uint32_t slot = 0; slot < old->n_inputs; slot++)
        inputs[slot] = loop_operand(c, loop, old->inputs[slot]);
    c->unscaled[id] = in_forward(c, graph_add_like(c->r.to, &node, inputs));
    graph_edit_detail(c->r.to, c->unscaled[id])->origin = old->name;
}

static Value loop_rows(const Graph *g, const Region *region) {
    Value rows = EMPTY_LIST;
    if (region->slice == NO_NODE) {
        value_push(g->ctx, &rows, dim_value(region->rows));
        return rows;
    }
    const Type *type = g->nodes[g->nodes[region->slice].inputs[0]].type;
    for (uint32_t d = 0; d < type->rank; d++)
        if (dims_have(region_node(region, region->slice)->placement.dims, d))
            value_push(g->ctx, &rows, dim_value(type->sizes[d]));
    return rows;
}

static void add_loop(Chunker *c, const Region *region, const RegionLoop *loop, int64_t chunk_rows) {
    const Graph *g = c->r.from;
    Context *ctx = g->ctx;
    if (loop->tangent != NO_NODE)
        add_unit_tangent(c, loop->tangent);
    for (uint32_t i = 0; i < loop->hoisted.count; i++)
        hoist(c, loop, loop->hoisted.items[i]);
    LoopBuilder b = {c->arena, ctx, g, region, loop};
    NodeId attr = build_subgraph(&c->r, loop->position, build_body(&b));
    Value operands = EMPTY_LIST, splits = EMPTY_LIST, joins = EMPTY_LIST;
    for (const BodyInput *input = b.inputs.items; input < b.inputs.items + b.inputs.count;
         input++) {
        value_push(ctx, &operands,
                   input->operand.kind == VALUE_NODE
                       ? NODE_VALUE(loop_operand(c, loop, input->operand.node))
                       : input->operand);
        value_push(ctx, &splits, input->split);
    }
    const Type **types = NEW_RAW(c->arena, const Type *, loop->results.count);
    for (uint32_t i = 0; i < loop->results.count; i++) {
        const Placement *p = &region_node(region, loop->results.items[i])->placement;
        types[i] = g->nodes[loop->results.items[i]].type;
        value_push(ctx, &joins,
                   p->join ? string_value(ctx, p->join) : row_sizes(ctx, types[i], p->dims));
    }
    NewNode call = {
        CHUNKED_OP,
        LIST_OF(NODE_VALUE(attr), operands, splits, joins, loop_rows(g, region),
                INT_VALUE(chunk_rows)),
        .type = type_intern(ctx, &(Type){TYPE_TUPLE, .count = loop->results.count, .items = types}),
        fresh_name(ctx, "chunked")};
    NodeId added = build_call(&c->r, loop->position, call);
    graph_edit_detail(c->r.to, added)->origin = g->nodes[region->matmul].name;
    if (loop->tangent != NO_NODE)
        in_forward(c, added);
    for (uint32_t i = 0; i < loop->results.count; i++) {
        NodeId id = loop->results.items[i];
        NewNode item = {"operator.getitem", LIST_OF(NODE_VALUE(added), INT_VALUE(i)),
                        .type = types[i]};
        if (loop->tangent != NO_NODE && c->regions->scaled[id]) {
            item.name = fresh_name(ctx, arena_printf(c->arena, "%s_unit", g->nodes[id].name));
            c->unscaled[id] = in_forward(c, build_call(&c->r, id, item));
            c->tangent[id] = loop->tangent;
        } else {
            NodeId result = build_replace(&c->r, id, item);
            c->r.to->nodes[result].policy = c->r.to->nodes[added].policy;
        }
    }
}

Graph *regions_chunk(Arena *scratch, const Regions *regions, const int64_t *chunk_rows) {
    const Graph *g = regions->graph;
    Chunker c = {scratch, regions, rewrite_begin(scratch, g), node_table(scratch, g->count),
                 node_table(scratch, g->count)};
    uint32_t *loop_at = node_table(scratch, g->count);
    for (uint32_t i = 0; i < 2 * regions->list.count; i++) {
        const RegionLoop *loop = &regions->list.items[i / 2].loops[i % 2];
        if (chunk_rows[i / 2] && loop->results.count)
            loop_at[loop->position] = i;
    }
    for (NodeId n = 0; n < g->count; n++) {
        if (loop_at[n] != NO_NODE) {
            const Region *region = &regions->list.items[loop_at[n] / 2];
            add_loop(&c, region, &region->loops[loop_at[n] % 2], chunk_rows[loop_at[n] / 2]);
        }
        copy_once(&c, n);
    }
    Graph *result = graph_filter(c.r.to, graph_live_nodes(scratch, c.r.to));
    graph_free(c.r.to);
    return result;
}
