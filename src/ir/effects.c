#include "ir/effects.h"

#include "support/arith.h"

typedef struct WriteList {
    Arena *arena;
    const Graph *g;
    const Node *node;
    VEC(Write) writes;
} WriteList;

static Writes finish(const WriteList *list, bool assumed) {
    return (Writes){list->writes.items, list->writes.count, assumed};
}

static bool may_be_tensor(const Type *type) {
    return type->kind == TYPE_TENSOR || type->kind == TYPE_UNKNOWN || type->kind == TYPE_TUPLE;
}

// Adds every tensor operand within `v`.
static void add_all(WriteList *list, const Value *v, Str argument, Value result) {
    NodeId operand = node_operand(list->node, v);
    if (operand != NO_NODE && may_be_tensor(list->g->nodes[operand].type) &&
        !list->g->nodes[operand].detail->subgraph)
        VEC_PUSH(list->arena, list->writes, (Write){v->slot, argument, result});
    for (uint32_t i = 0; v && i < value_width(v); i++)
        add_all(list, &v->items[i], argument, result);
}

// The kernel's arguments that the launch lists as written, or all if it has no such list.
static Writes kernel_writes(WriteList *list, bool functional) {
    const Value *arguments = launch_arguments(list->node);
    const Value *names = launch_get(list->node, functional ? LAUNCH_CLONES : LAUNCH_WRITES);
    bool listed = value_is_sequence(names);
    for (uint32_t i = 0; i < (listed ? names->count : arguments->count); i++) {
        const Value *name = listed ? &names->items[i] : &arguments->items[2 * i];
        add_all(list, dict_get(arguments, value_text(name)), value_text(name),
                functional ? *name : NONE_VALUE);
    }
    return finish(list, !listed);
}

// An op without a schema that returns nothing can only be there to write.
static bool looks_mutating(const Graph *g, NodeId id, const Op *op) {
    const Node *node = &g->nodes[id];
    if ((text_ends(op->brief, "_") && !text_ends(op->brief, "__")) ||
        text_starts(op->name, "operator.i") || text_is(op->name, "operator.setitem") ||
        dict_get(&node->call->kwargs, "out"))
        return true;
    if (node->op != op || node->type->kind != TYPE_UNKNOWN || id + 1 == g->count)
        return node->type->kind == TYPE_NONE;
    const Node *next = node + 1;
    for (uint32_t slot = 0; slot < next->n_inputs; slot++)
        if (next->inputs[slot] == id)
            return false;
    return true;
}

enum { SCANNED = 1, DRAWS = 2, HAS_EFFECT = 4, WRITES_INPUT = 8, ADDRESSES_INPUT = 16 };

static unsigned subgraph_behaviour(const Graph *g, const Node *node);

static bool updates_statistics(const Node *node) {
    const Value *training = node_arg(node, "training");
    return value_int(training ? training : node_arg(node, "use_input_stats"), 1) != 0;
}

static bool is_statistic(const Param *param) {
    return text_is(param->name, "running_mean") || text_is(param->name, "running_var");
}

static Writes writes_of_bodies(WriteList *list) {
    const Node *node = list->node;
    Value flat = call_flat_arguments(list->arena, node);
    VEC(const Graph *) bodies = {0};
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (list->g->nodes[node->inputs[slot]].detail->subgraph)
            VEC_PUSH(list->arena, bodies, list->g->nodes[node->inputs[slot]].detail->subgraph);
    for (uint32_t i = 0; i < flat.count; i++) {
        bool written = false;
        for (uint32_t slot = 0; slot < bodies.count; slot++) {
            const Graph *body = bodies.items[slot];
            written |=
                i + body->n_inputs >= flat.count && body->written[i + body->n_inputs - flat.count];
        }
        if (written)
            add_all(list, &flat.items[i], NULL, NONE_VALUE);
    }
    return finish(list, false);
}

Writes node_writes(Arena *arena, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    const Op *op = node->op->code == OP_WITH_EFFECTS ? node_called_op(node) : node->op;
    if ((op->flags & (OP_KNOWN | OP_MUTATES | OP_HIGHER_ORDER | OP_KEEPS_STATISTICS)) == OP_KNOWN)
        return (Writes){0};
    WriteList list = {arena, g, node};
    if (op->code == OP_TRITON_MUTATION)
        return kernel_writes(&list, false);
    bool trains = op_has(op, OP_KEEPS_STATISTICS) && updates_statistics(node);
    for (uint32_t i = 0; i < op->n_params; i++)
        if (op->params[i].written || (trains && is_statistic(&op->params[i])))
            add_all(&list, node_called_param(node, i), op->params[i].name, NONE_VALUE);
    bool through_subgraph = op_has_subgraphs(op) && (subgraph_behaviour(g, node) & WRITES_INPUT);
    if (through_subgraph && (op->control == CONTROL_CALL || op->control == CONTROL_LOOP) &&
        op == node->op && !node->call->kwargs.count)
        return writes_of_bodies(&list);
    if (!through_subgraph && (op_has(op, OP_KNOWN) || !looks_mutating(g, id, op)))
        return finish(&list, false);
    for (uint32_t i = op == node->op ? 0 : 2; i < node->call->args.count; i++)
        add_all(&list, &node->call->args.items[i], NULL, NONE_VALUE);
    add_all(&list, &node->call->kwargs, NULL, NONE_VALUE);
    return finish(&list, true);
}

static Value key_pair(Arena *arena, int64_t outer, uint32_t inner) {
    Value pair[] = {INT_VALUE(outer), INT_VALUE(inner)};
    return ITEMS_VALUE(VALUE_TUPLE, NEW_COPY(arena, Value, pair, 2), 2);
}

// A tensor whose clone is result `key` (-1 for the node itself), or a list of them.
static void add_clones(WriteList *list, const Value *v, Str argument, int64_t key) {
    if (!value_is_sequence(v))
        add_all(list, v, argument, key < 0 ? NONE_VALUE : INT_VALUE(key));
    for (uint32_t i = 0; value_is_sequence(v) && i < v->count; i++)
        add_all(list, &v->items[i], argument,
                key < 0 ? INT_VALUE(i) : key_pair(list->arena, key, i));
}

// The op's own results come first, and take one place even if there are none.
static Writes auto_functionalized_writes(WriteList *list, const Op *op) {
    int64_t key = max_i64(1, op->n_results);
    for (uint32_t i = 0; i < op->n_params; i++)
        if (op->params[i].written)
            add_clones(list, node_called_param(list->node, i), op->params[i].name, key++);
    return finish(list, !op->schema);
}

// Without a schema, the getitems that follow tell how many results there are.
static int64_t count_own_results(const Graph *g, NodeId id, const Op *op, uint32_t n_bases) {
    if (op->schema)
        return max_i64(1, op->n_results);
    int64_t total = g->nodes[id].type->count;
    for (const Node *next = &g->nodes[id + 1];
         next < g->nodes + g->count && next->op->code == OP_GETITEM; next++)
        if (node_operand_at(next, 0) == id)
            total = max_i64(total, sat_add(value_int(value_at(&next->call->args, 1), 0), 1));
    return max_i64(1, min_i64(total, UINT32_MAX) - n_bases);
}

// Each base's write is named after the first argument that is a view of it.
static Writes v2_writes(WriteList *list, NodeId id, const Op *op) {
    DecodedCall call = call_decode(list->arena, list->g->ctx, list->node);
    uint32_t count = call.bases->count;
    Str *names = NEW(list->arena, Str, count);
    for (uint32_t i = call.views.count; i-- > 0;)
        if (call.views.items[i].base)
            names[call.views.items[i].index] = call.views.items[i].name;
    int64_t first = count_own_results(list->g, id, op, count);
    for (uint32_t i = 0; i < count; i++)
        add_all(list, &call.bases->items[i], names[i], INT_VALUE(first + i));
    return finish(list, !op->schema);
}

Writes node_functional_writes(Arena *arena, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    const Op *op = node_called_op(node);
    WriteList list = {arena, g, node};
    switch (node->op->code) {
    case OP_TRITON_FUNCTIONAL:
        return kernel_writes(&list, true);
    case OP_AUTO_FUNCTIONALIZED:
        return auto_functionalized_writes(&list, op);
    case OP_AUTO_FUNCTIONALIZED_V2:
        return v2_writes(&list, id, op);
    default:
        if ((op->inplace_twin || op_is_scatter(op)) && op->n_params)
            add_clones(&list, node_called_param(node, 0), op->params[0].name,
                       op == node->op ? -1 : 1);
        return finish(&list, false);
    }
}

static bool may_return_operand(const Op *op) {
    return op_has(op, OP_IS_VIEW | OP_MAY_ALIAS | OP_MUTATES) || !op_has(op, OP_KNOWN) ||
           op->code == OP_GETITEM || op->code == OP_WAIT || op_has_subgraphs(op);
}

// Sets body->written, and returns what the subgraph's nodes do. It walks backwards, so that a write
// to a view, or a use of its offset, is passed on to what the view may have come from.
static unsigned scan_subgraph(Graph *body) {
    Arena *scratch = arena_new(body->ctx->arena);
    bool *written = NEW(scratch, bool, body->count), *addressed = NEW(scratch, bool, body->count);
    unsigned found = SCANNED;
    for (NodeId id = body->count; id-- > body->n_inputs;) {
        const Node *node = &body->nodes[id];
        const Op *op = node->op;
        Writes writes = node_writes(scratch, body, id);
        for (uint32_t i = 0; i < writes.count; i++)
            written[node->inputs[writes.items[i].slot]] = true;
        // What add_ returns is what it wrote, and not its other operands.
        bool passes_write = written[id] && may_return_operand(op) &&
                            (!op_has(op, OP_MUTATES) || op_has(op, OP_RESHAPES_IN_PLACE));
        // A scatter's result has its base's offset, and a copy of the memory around it.
        bool inherits =
            may_return_operand(op) || op_is_scatter(op) || op->code == OP_COPY || op_wraps_call(op);
        bool addresses = (addressed[id] && inherits) || node_addresses_storage(body, id) ||
                         op->code == OP_VIEW_DTYPE;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            written[node->inputs[slot]] |= passes_write;
            addressed[node->inputs[slot]] |= addresses;
        }
        found |=
            (node_is_random(body, id) ? DRAWS : 0) | (node_has_effect(body, id) ? HAS_EFFECT : 0);
    }
    for (NodeId id = 0; id < body->n_inputs; id++)
        found |= (written[id] ? WRITES_INPUT : 0) | (addressed[id] ? ADDRESSES_INPUT : 0);
    body->written = NEW_COPY(body->arena, bool, written, body->n_inputs);
    arena_free(scratch);
    return found;
}

// What the subgraphs among a node's operands do. The verifier bounds their nesting.
static unsigned subgraph_behaviour(const Graph *g, const Node *node) {
    unsigned behaviour = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        Graph *body = (Graph *)g->nodes[node->inputs[slot]].detail->subgraph;
        if (body && !body->behaviour)
            body->behaviour = scan_subgraph(body);
        behaviour |= body ? body->behaviour : 0;
    }
    return behaviour;
}

bool node_is_random(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    if (!op_has(node->op, OP_RANDOM | OP_HIGHER_ORDER))
        return false;
    if (node->op->cost == COST_ATTENTION)
        return value_number(node_arg(node, "dropout_p"), 1) != 0;
    return op_has(node_called_op(node), OP_RANDOM) || (subgraph_behaviour(g, node) & DRAWS);
}

bool node_has_effect(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    const Op *op = node->op;
    if (op_has(op, OP_MUTATES | OP_EFFECT | OP_COLLECTIVE) || !op_has(op, OP_KNOWN))
        return true;
    return op_has(op, OP_HIGHER_ORDER) &&
           (op_has(node_called_op(node), OP_EFFECT | OP_COLLECTIVE) ||
            (subgraph_behaviour(g, node) & HAS_EFFECT));
}

bool node_addresses_storage(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    const Op *op = node->op;
    if (!op_has(op, OP_KNOWN) || op_has(op, OP_READS_STORAGE | OP_RESHAPES_IN_PLACE) ||
        op->code == OP_VIEW_AS_REAL || op->code == OP_VIEW_AS_COMPLEX)
        return true;
    if (!op_has(op, OP_HIGHER_ORDER))
        return false;
    return call_has_strided_view(node) || op_has(node_called_op(node), OP_READS_STORAGE) ||
           (subgraph_behaviour(g, node) & ADDRESSES_INPUT);
}

bool node_reads(const Graph *g, NodeId id, uint32_t slot) {
    const Node *node = &g->nodes[id];
    const Op *op = node->op;
    if (slot != 0 || node_operand_at(node, 0) == NO_NODE)
        return !op_has(op, OP_METADATA);
    if (op->code == OP_GETITEM)
        return type_is_tensor(g->nodes[node->inputs[0]].type);
    return !op_has(op, OP_IS_VIEW | OP_METADATA | OP_FACTORY) && op->code != OP_COPY &&
           op->code != OP_COPY_;
}
