#include "tools/graphopt/reduce/cut.h"

#include "ir/rewrite.h"

typedef enum CutEdit {
    EDIT_KEEP,
    EDIT_REMOVE,
    EDIT_MAKE_INPUT, // gone, but an input takes its place
    EDIT_BYPASS,     // gone, but an operand takes its place
} CutEdit;

typedef struct CutBuilder {
    Arena *arena;
    const Graph *g;
    CutKind cut;
    uint8_t *edit;
    bool *dropped;  // by output
    bool *late;     // by node: it depends on a tangent
    bool *returned; // by node: it becomes an output
    Rewriter r;
    Map names;
    uint32_t n_tangents;
} CutBuilder;

static bool *find_indexed(Arena *arena, const Graph *g) {
    bool *indexed = NEW(arena, bool, g->count);
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
        if (node->op->code == OP_GETITEM)
            indexed[node->inputs[0]] = !type_is_tensor(g->nodes[node->inputs[0]].type);
    return indexed;
}

static bool can_be_input(const Node *node, bool indexed) {
    return type_is_tensor(node->type) || type_is_scalar(node->type) ||
           (node->type->kind == TYPE_UNKNOWN && !indexed && !node->detail->subgraph);
}

static NodeId like_operand(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    for (uint32_t slot = 0; node->op->code != OP_GETITEM && slot < node->n_inputs; slot++) {
        const Type *type = g->nodes[node->inputs[slot]].type;
        if (type_is_tensor(type) ? type_same_layout(type, node->type)
                                 : type == node->type && type->kind == TYPE_UNKNOWN)
            return node->inputs[slot];
    }
    return NO_NODE;
}

static bool *find_used(Arena *arena, const Graph *g) {
    bool *used = NEW(arena, bool, g->count);
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            used[node->inputs[slot]] = true;
    return used;
}

// An input that gives a symbol its value stays while any type has the symbol.
static void keep_symbols(Arena *arena, const Graph *g, bool *used) {
    SymbolVec symbols = {0};
    for (NodeId n = 0; n < g->count; n++)
        if (used[n] || n >= g->n_inputs)
            type_collect_symbols(g->ctx, g->nodes[n].type, arena, &symbols);
    Map needed = {0};
    for (uint32_t i = 0; i < symbols.count; i++)
        map_put(arena, &needed, MAP_KEY(symbols.items[i]), 0);
    for (NodeId n = 0; n < g->n_inputs; n++)
        if (g->nodes[n].type->kind == TYPE_INT)
            used[n] |= map_get(&needed, MAP_KEY(dim_as_symbol(g->ctx, g->nodes[n].type->value))) !=
                       MAP_NONE;
}

static bool is_gradient_slot(const Graph *g, uint32_t output) {
    return g->kind == GRAPH_JOINT && output >= g->num_fwd_outputs;
}

U32Vec cut_candidates(Arena *arena, const Graph *g, CutKind cut) {
    U32Vec items = {0};
    const bool *indexed = find_indexed(arena, g);
    bool *used = find_used(arena, g);
    if (cut == CUT_INPUTS)
        keep_symbols(arena, g, used);
    for (uint32_t i = 0; cut == CUT_OUTPUTS && i < graph_n_outputs(g); i++)
        if (!is_gradient_slot(g, i) || graph_output_node(g, i) != NO_NODE)
            VEC_PUSH(arena, items, i);
    for (NodeId n = 0; cut != CUT_OUTPUTS && n + 1 < g->count; n++) {
        bool fits = cut == CUT_INPUTS   ? n < g->n_inputs && !used[n]
                    : cut == CUT_BYPASS ? !indexed[n] && like_operand(g, n) != NO_NODE
                                        : n >= g->n_inputs;
        if (fits)
            VEC_PUSH(arena, items, n);
    }
    return items;
}

// What cannot become an input takes its users with it.
static void spread_removal(CutBuilder *s, const bool *indexed) {
    const Graph *g = s->g;
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        s->late[n] = node->role == ROLE_TANGENT;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            NodeId operand = node->inputs[slot];
            s->late[n] |= s->late[operand];
            if (s->edit[operand] == EDIT_REMOVE &&
                !can_be_input(&g->nodes[operand], indexed[operand]))
                s->edit[n] = EDIT_REMOVE;
        }
    }
}

// Drops the outputs that have gone, and marks the nodes that the rest return.
static void settle_output(CutBuilder *s, const Value *v, bool *dropped, bool *needed) {
    NodeId node = node_operand(graph_output(s->g), v);
    if (node != NO_NODE && !needed)
        *dropped |= s->edit[node] == EDIT_REMOVE;
    if (node != NO_NODE && needed)
        needed[node] = true;
    for (uint32_t i = 0; i < value_width(v); i++)
        settle_output(s, &v->items[i], dropped, needed);
}

// Only what the cut leaves without a user goes: the failure may lie in code that was dead before.
static void decide_edits(CutBuilder *s) {
    const Graph *g = s->g;
    const bool *indexed = find_indexed(s->arena, g), *was_used = find_used(s->arena, g);
    bool *needed = NEW(s->arena, bool, g->count);
    spread_removal(s, indexed);
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        const Value *v = &graph_output(g)->call->args.items[i];
        settle_output(s, v, &s->dropped[i], NULL);
        if (!s->dropped[i])
            settle_output(s, v, &s->dropped[i], needed);
    }
    for (NodeId n = g->count - 1; n-- > g->n_inputs;) {
        const Node *node = &g->nodes[n];
        if (s->edit[n] == EDIT_BYPASS)
            needed[like_operand(g, n)] |= needed[n];
        else if (s->edit[n] == EDIT_REMOVE && needed[n])
            s->edit[n] = EDIT_MAKE_INPUT;
        else if (s->edit[n] == EDIT_KEEP && was_used[n] && !needed[n] && s->cut == CUT_USERS)
            s->returned[n] = can_be_input(node, indexed[n]);
        else if (s->edit[n] == EDIT_KEEP && was_used[n] && !needed[n])
            s->edit[n] = EDIT_REMOVE;
        for (uint32_t slot = 0; s->edit[n] == EDIT_KEEP && slot < node->n_inputs; slot++)
            needed[node->inputs[slot]] = true;
    }
}

static Str unused_name(CutBuilder *s, const char *stem, uint32_t *counter) {
    for (;;) {
        Str name = intern(s->g->ctx, arena_printf(s->arena, "%s_%u", stem, ++*counter));
        if (map_get(&s->names, MAP_KEY(name)) == MAP_NONE)
            return name;
    }
}

static NodeId add_input(CutBuilder *s, const Node *like, Str name, Role role) {
    Node input = {.name = name,
                  .op = op_get(s->g->ctx, "input"),
                  .type = like->type,
                  .line = like->line,
                  .column = like->column,
                  .role = role};
    return graph_add(s->r.to, &input, EMPTY_LIST, EMPTY_DICT);
}

static bool takes_gradient(const Node *input) {
    return input->role == ROLE_PRIMAL && !(input->flags & NODE_TOKEN);
}

// Whether the outputs after the forward's begin with one for each primal.
static bool has_gradient_slots(const Graph *g) {
    uint32_t primals = 0;
    for (NodeId n = 0; n < g->n_inputs; n++)
        primals += takes_gradient(&g->nodes[n]);
    return g->kind == GRAPH_JOINT && graph_n_outputs(g) - g->num_fwd_outputs >= primals;
}

static void add_inputs(CutBuilder *s) {
    const Graph *g = s->g;
    bool slots = has_gradient_slots(g);
    uint32_t n_primals = 0;
    for (int late = 0; late < 2; late++) {
        for (NodeId n = 0; n < g->n_inputs; n++)
            if (s->edit[n] == EDIT_KEEP &&
                (g->nodes[n].role == ROLE_PRIMAL || g->nodes[n].role == ROLE_SAVED) != late)
                rewrite_copy(&s->r, n);
        for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
            const Node *node = &g->nodes[n];
            if (s->edit[n] == EDIT_MAKE_INPUT && s->late[n] == late)
                s->r.map[n] = late
                                  ? add_input(s, node, unused_name(s, "tangents", &s->n_tangents),
                                              ROLE_TANGENT)
                                  : add_input(s, node, node->name,
                                              g->kind == GRAPH_BACKWARD ? ROLE_SAVED : ROLE_PRIMAL);
            else if (!late && slots && s->returned[n] && s->late[n])
                add_input(s, node, unused_name(s, "primals", &n_primals), ROLE_PRIMAL);
        }
    }
}

static Value old_output(CutBuilder *s, uint32_t index) {
    const Node *output = graph_output(s->g);
    return s->dropped[index]
               ? NONE_VALUE
               : node_call_expand(s->arena, output, &output->call->args.items[index], s->r.map);
}

typedef VEC(Value) Values;

// In the order of add_inputs. Returns the position of the first old output that is left.
static uint32_t add_gradients(CutBuilder *s, Values *outputs) {
    const Graph *g = s->g;
    uint32_t next = g->num_fwd_outputs;
    for (NodeId n = 0; n + 1 < g->count; n++) {
        if (n < g->n_inputs && takes_gradient(&g->nodes[n])) {
            Value gradient = old_output(s, next++);
            if (s->edit[n] == EDIT_KEEP)
                VEC_PUSH(s->arena, *outputs, gradient);
        } else if (s->edit[n] == EDIT_MAKE_INPUT && !s->late[n]) {
            VEC_PUSH(s->arena, *outputs, NONE_VALUE);
        } else if (s->returned[n] && s->late[n]) {
            VEC_PUSH(s->arena, *outputs, NODE_VALUE(s->r.map[n]));
        }
    }
    return next;
}

static void add_outputs(CutBuilder *s) {
    const Graph *g = s->g;
    bool split = g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD, slots = has_gradient_slots(g);
    uint32_t next = 0;
    Values outputs = {0};
    for (; next < (split ? g->num_fwd_outputs : graph_n_outputs(g)); next++)
        if (!s->dropped[next])
            VEC_PUSH(s->arena, outputs, old_output(s, next));
    for (NodeId n = 0; n < g->count; n++)
        if (s->returned[n] && !(s->late[n] && g->kind == GRAPH_JOINT))
            VEC_PUSH(s->arena, outputs, NODE_VALUE(s->r.map[n]));
    s->r.to->num_fwd_outputs = split ? outputs.count : 0;
    if (slots)
        next = add_gradients(s, &outputs);
    for (; next < graph_n_outputs(g); next++)
        if (!s->dropped[next])
            VEC_PUSH(s->arena, outputs, old_output(s, next));
    s->r.to->single_output = g->single_output && outputs.count == 1;
    graph_finish(s->r.to, ITEMS_VALUE(VALUE_LIST, outputs.items, outputs.count));
}

Graph *cut_apply(Arena *arena, const Graph *g, CutKind cut, const uint32_t *chosen,
                 uint32_t count) {
    CutBuilder s = {arena,
                    g,
                    cut,
                    NEW(arena, uint8_t, g->count),
                    NEW(arena, bool, graph_n_outputs(g)),
                    NEW(arena, bool, g->count),
                    NEW(arena, bool, g->count),
                    rewrite_begin(arena, g),
                    graph_names(arena, g)};
    for (uint32_t i = 0; i < count; i++)
        if (cut == CUT_OUTPUTS)
            s.dropped[chosen[i]] = true;
        else
            s.edit[chosen[i]] = cut == CUT_BYPASS ? EDIT_BYPASS : EDIT_REMOVE;
    decide_edits(&s);
    add_inputs(&s);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        if (s.edit[n] == EDIT_KEEP)
            rewrite_copy(&s.r, n);
        else if (s.edit[n] == EDIT_BYPASS)
            s.r.map[n] = s.r.map[like_operand(g, n)];
    add_outputs(&s);
    return s.r.to;
}

bool graph_is_smaller(const Graph *a, const Graph *b) {
    uint32_t calls[2] = {a->count - a->n_inputs, b->count - b->n_inputs};
    if (calls[0] != calls[1])
        return calls[0] < calls[1];
    return a->n_inputs + graph_output(a)->n_inputs + graph_n_outputs(a) <
           b->n_inputs + graph_output(b)->n_inputs + graph_n_outputs(b);
}

static void note_subgraphs(Arena *arena, const Graph *g, Map *used) {
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
        if (node->detail->subgraph)
            map_put(arena, used, MAP_KEY(node->detail->subgraph), 0);
}

static Graph *rehome(Module *module, const Graph *g, const Map *homes) {
    Graph *copy = graph_clone(g);
    copy->module = module;
    for (NodeId n = 0; n < copy->count; n++) {
        const NodeDetail *detail = copy->nodes[n].detail;
        if (detail->kernel)
            graph_edit_detail(copy, n)->kernel = kernel_intern(module, detail->kernel);
        if (detail->subgraph)
            graph_edit_detail(copy, n)->subgraph =
                module->subgraphs.items[map_get(homes, MAP_KEY(detail->subgraph))];
    }
    return copy;
}

Module *module_around(const Module *original, const Graph *g) {
    Context *ctx = original->ctx;
    Arena *arena = arena_new(ctx->arena);
    Module *module = module_new(ctx, original->path);
    module->torch = original->torch;
    module->compile_id = original->compile_id;
    module->rank = original->rank;
    module->reinplaced = original->reinplaced;
    Map used = {0}, homes = {0};
    note_subgraphs(arena, g, &used);
    for (uint32_t i = original->subgraphs.count; i-- > 0;)
        if (map_get(&used, MAP_KEY(original->subgraphs.items[i])) != MAP_NONE)
            note_subgraphs(arena, original->subgraphs.items[i], &used);
    for (uint32_t i = 0; i < original->subgraphs.count; i++) {
        const Graph *subgraph = original->subgraphs.items[i];
        if (map_get(&used, MAP_KEY(subgraph)) == MAP_NONE)
            continue;
        map_put(arena, &homes, MAP_KEY(subgraph), module->subgraphs.count);
        const Graph *copy = rehome(module, subgraph, &homes);
        VEC_PUSH(ctx->arena, module->subgraphs, copy);
    }
    module->main = rehome(module, g, &homes);
    arena_free(arena);
    return module;
}
