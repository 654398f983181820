// Finds the invalid outputs of a joint graph, and the kind of cause of each.
#include "passes/invalid/findings.h"

// By node: the input that starts its chain of effect tokens; NO_NODE if it is no token.
static NodeId *token_chains(Arena *arena, const Graph *g) {
    NodeId *start = node_table(arena, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        NodeId first = node_operand_at(node, 0);
        if (node->flags & NODE_TOKEN)
            start[n] = n;
        if (node->op->code == OP_WITH_EFFECTS && first < g->n_inputs)
            start[first] = first;
        if (node->op->code != OP_GETITEM || first == NO_NODE ||
            g->nodes[first].op->code != OP_WITH_EFFECTS ||
            value_int(value_at(&node->call->args, 1), -1) != 0)
            continue;
        NodeId previous = node_operand_at(&g->nodes[first], 0);
        start[n] = previous == NO_NODE ? NO_NODE : start[previous];
    }
    return start;
}

static bool could_be_gradient(const Graph *g, NodeId output, NodeId primal) {
    if (output == NO_NODE)
        return true;
    const Type *a = g->nodes[output].type, *b = g->nodes[primal].type;
    return a->kind == TYPE_UNKNOWN || b->kind == TYPE_UNKNOWN || type_same_sizes(a, b);
}

static uint32_t count_tangents(const Graph *g, const NodeId *tokens) {
    uint32_t count = 0;
    for (NodeId n = 0; n < g->n_inputs; n++)
        count += g->nodes[n].role == ROLE_TANGENT && tokens[n] == NO_NODE;
    return count;
}

uint32_t fitting_count(Arena *arena, const Graph *g) {
    const NodeId *tokens = token_chains(arena, g);
    uint32_t trailing = 0;
    for (NodeId n = 0; n < g->n_inputs; n++)
        trailing += g->nodes[n].role == (tokens[n] == NO_NODE ? ROLE_PRIMAL : ROLE_TANGENT);
    uint32_t tangents = count_tangents(g, tokens);
    if (tangents == 0 || (uint64_t)trailing + tangents > graph_n_outputs(g))
        return 0;
    uint32_t count = graph_n_outputs(g) - trailing, next = count;
    for (NodeId n = 0; n < g->n_inputs; n++)
        if (g->nodes[n].role == ROLE_PRIMAL && tokens[n] == NO_NODE &&
            !could_be_gradient(g, graph_output_node(g, next++), n))
            return 0;
    return count;
}

NodeId end_of_forward(const Graph *g) {
    NodeId last = g->count - 1;
    if (g->nodes[0].tag != TAG_FORWARD)
        return last;
    while (g->nodes[last].tag != TAG_FORWARD)
        last--;
    return last;
}

bool may_be_invalid(Arena *arena, const Graph *g) {
    bool *late = NEW(arena, bool, g->count);
    bool written = false; // by the backward: any later node may have read that
    uint32_t tangents = 0;
    NodeId forward_end = end_of_forward(g);
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        tangents += node->role == ROLE_TANGENT;
        late[n] = written || node->role == ROLE_TANGENT || node->role == ROLE_BACKWARD_SEED ||
                  node->tag == TAG_BACKWARD || node->tag == TAG_MUST_BE_BACKWARD ||
                  (node->tag == TAG_NONE && n > forward_end && node->n_inputs);
        for (uint32_t slot = 0; !late[n] && slot < node->n_inputs; slot++)
            late[n] = late[node->inputs[slot]];
        if ((late[n] && node->tag == TAG_MUST_BE_FORWARD) || node->op->code == OP_WITH_EFFECTS ||
            (node->flags & NODE_TOKEN))
            return true;
        written |=
            late[n] && node->n_inputs && node->op->code != OP_GETITEM && op_may_write(node->op);
    }
    uint32_t slots = graph_leading_output_slots(g, g->num_fwd_outputs);
    for (uint32_t slot = 0; slot < slots; slot++)
        if (late[graph_output(g)->inputs[slot]])
            return true;
    return tangents > g->num_fwd_outputs;
}

static BackwardPath *find_paths(const Findings *f) {
    const Graph *g = f->graph;
    BackwardPath *paths = NEW_RAW(f->arena, BackwardPath, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        const NodeSide *side = &f->sides.of[n];
        paths[n] = (BackwardPath){n, NO_NODE, 0};
        if (side->side == SIDE_BACKWARD && side->via < n) {
            paths[n] = paths[side->via];
            paths[n].length++;
        }
        Tag tag = g->nodes[n].tag;
        bool forward = n >= g->n_inputs && (tag == TAG_FORWARD || tag == TAG_MUST_BE_FORWARD);
        if (forward && paths[n].forward == NO_NODE)
            paths[n].forward = n;
    }
    return paths;
}

// Whether there is a value to go back to, and one that a copy can protect if it needs that.
static bool has_earlier_value(const Findings *f, const History *history) {
    const StorageMap *map = &f->sides.storage;
    if (history->writer == NO_NODE || history->root == NO_NODE ||
        map->of[history->root] == NO_STORAGE)
        return false;
    const Storage *storage = &map->storages[map->of[history->root]];
    if (storage->kind != STORAGE_FRESH)
        return true;
    bool empty = op_has(f->graph->nodes[storage->allocator].op, OP_UNINITIALIZED);
    return !empty || f->sides.last_forward_write[map->of[history->root]] != NO_NODE;
}

static bool can_protect(const Findings *f, const History *history) {
    const StorageMap *map = &f->sides.storage;
    const Layout *layout = &map->layout[history->root];
    return history->mutation == NO_NODE ||
           map->storages[map->of[history->root]].kind != STORAGE_FRESH || !layout_known(layout) ||
           layout_is_dense(f->graph->ctx, layout);
}

static Cause cause_of(const Findings *f, NodeId id, uint32_t output, const NodeId *tokens) {
    const Graph *g = f->graph;
    const StorageId *of = f->sides.storage.of;
    BackwardPath route = f->paths[id];
    if (f->right_count && output >= f->right_count)
        return CAUSE_COUNT;
    if (tokens[id] != NO_NODE)
        return CAUSE_TOKEN;
    if (has_earlier_value(f, &f->histories[id]))
        return CAUSE_WRITE;
    if (tokens[route.end] != NO_NODE)
        return CAUSE_TOKEN;
    if (route.end >= g->n_inputs)
        return CAUSE_TAG;
    if (id == route.end || (of[id] != NO_STORAGE && of[id] == of[route.end]))
        return CAUSE_TANGENT;
    return route.forward != NO_NODE ? CAUSE_TAG : CAUSE_FLOW;
}

static void check_output(Findings *f, uint32_t output, uint32_t slot, const NodeId *tokens) {
    const Graph *g = f->graph;
    NodeId id = graph_output(g)->inputs[slot];
    Finding finding = {.node = id, .output = output, .slot = slot};
    if (output >= g->num_fwd_outputs) {
        if (output < f->right_count && f->n_tangents > g->num_fwd_outputs)
            finding.cause = CAUSE_COUNT;
        else if (tokens[id] != NO_NODE && g->nodes[tokens[id]].role != ROLE_TANGENT)
            finding.cause = output < f->right_count ? CAUSE_COUNT : CAUSE_TOKEN;
        else
            return;
    } else {
        // A backward write that needs no tangent leaves the output computable, but wrong.
        if (side_of(&f->sides, id) != SIDE_BACKWARD && !has_earlier_value(f, &f->histories[id]))
            return;
        finding.cause = cause_of(f, id, output, tokens);
        finding.repairable = finding.cause == CAUSE_WRITE && can_protect(f, &f->histories[id]);
        if (output < f->valid_leading)
            f->valid_leading = output;
    }
    VEC_PUSH(f->arena, f->list, finding);
}

static void check_outputs(Findings *f, uint32_t output, const Value *v, const NodeId *tokens) {
    if (v->kind == VALUE_OPERAND)
        check_output(f, output, v->slot, tokens);
    for (uint32_t i = 0; i < value_width(v); i++)
        check_outputs(f, output, &v->items[i], tokens);
}

Findings find_invalid(Arena *arena, const Graph *g) {
    Findings f = {.graph = g,
                  .arena = arena,
                  .sides = sides_analyse(arena, g, g->num_fwd_outputs),
                  .right_count = fitting_count(arena, g),
                  .valid_leading = g->num_fwd_outputs,
                  .kernels = {.arena = arena}};
    f.paths = find_paths(&f);
    f.histories = trace_histories(&f);
    const NodeId *tokens = token_chains(arena, g);
    f.n_tangents = count_tangents(g, tokens);
    for (uint32_t i = 0; i < graph_n_outputs(g); i++)
        check_outputs(&f, i, value_at(&graph_output(g)->call->args, i), tokens);

    bool *reported = NEW(arena, bool, g->count);
    for (uint32_t i = 0; i < f.list.count; i++) {
        const Finding *finding = &f.list.items[i];
        NodeId tagged = f.paths[finding->node].forward;
        if (!finding->repairable && tagged != NO_NODE)
            reported[tagged] = reported[finding->node] = true;
    }
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        if (g->nodes[n].tag == TAG_MUST_BE_FORWARD && side_of(&f.sides, n) == SIDE_BACKWARD &&
            !reported[n])
            VEC_PUSH(arena, f.list, (Finding){CAUSE_TAG, n, NOT_AN_OUTPUT, NOT_AN_OUTPUT, false});
    return f;
}
