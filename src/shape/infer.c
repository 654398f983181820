// One pass over each graph in order. A node's annotation, or those of its getitems, is the starting
// point; its op's rule fills the gaps.
#include "shape/infer.h"

#include "ir/call.h"
#include "shape/assume.h"
#include "shape/rule.h"
#include "support/hash.h"

enum { MOST_RESULTS = 1 << 12 }; // of one call that is inferred on its own

struct Inference {
    Context *ctx;
    Arena *arena;
    Map rule_index; // by op
    VEC(Rule) rules;
    Map at_offset_zero; // a type's index, to its counterpart in `types`
    VEC(const Type *) types;
    Map visited; // graphs
    uint64_t budget;
};

static bool names_op(const char *names, const Op *op) {
    bool is_core = text_starts(op->name, "aten.") || text_starts(op->name, "prims.");
    for (const char *word = names, *end; (end = strchr(word, ' ')); word = end + 1) {
        size_t length = (size_t)(end - word);
        bool is_packet = memchr(word, '.', length);
        Str name = is_packet ? op->packet : op->brief;
        if ((is_packet || is_core) &&
            (end[-1] == '*'
                 ? strncmp(word, name, length - 1) == 0 && (is_packet || op_has(op, OP_POINTWISE))
                 : length == str_length(name) && memcmp(word, name, length) == 0))
            return true;
    }
    return false;
}

// An in-place op returns the operand that its result is annotated to alias.
static void infer_in_place(RuleCall *s) {
    const Op *op = s->node->op;
    for (uint32_t r = 0; r < op->n_results; r++)
        for (uint32_t i = 0; op->results[r].alias && i < op->n_params; i++)
            if (op->params[i].alias == op->results[r].alias)
                yield_type(s, r, tensor_at(s, i));
}

// ATen ops allocate their results, unless their schemas say that they alias.
static bool allocates(const Op *op) {
    return op->schema && op->code != OP_WAIT && op->code != OP_COPY && !op_is_scatter(op) &&
           !op_has(op, OP_CUSTOM | OP_IS_VIEW | OP_MAY_ALIAS | OP_MUTATES | OP_SEEDED);
}

// With no rule, an annotation still gains its device, and a new vector its stride.
static void infer_any(RuleCall *s) {
    const Op *op = s->node->op;
    for (uint32_t i = 0; i < s->results.count; i++) {
        const Type *stated = s->results.items[i];
        PartialTensor t = {.offset = allocates(op) ? 0 : DIM_UNKNOWN};
        if (stated && stated->rank <= 1 && allocates(op))
            t.arrangement = STRIDES_CONTIGUOUS;
        if (stated && type_is_tensor(stated) && (op->schema || op_has(op, OP_HIGHER_ORDER)))
            yield(s, i, &t);
    }
}

static Rule find_rule(const Op *op) {
    static const Rule *const tables[] = {scalar_rules,    pointwise_rules, factory_rules,
                                         reduction_rules, indexing_rules,  network_rules,
                                         wrapper_rules};
    if (op->code == OP_SPLIT || op->code == OP_CHUNK || op->code == OP_UNBIND)
        return (Rule){.apply = infer_pieces};
    if (op->code != OP_OTHER && op_may_view(op))
        return (Rule){.apply = infer_view};
    if (op_has(op, OP_MUTATES))
        return (Rule){.apply = op_has(op, OP_RESHAPES_IN_PLACE) ? infer_any : infer_in_place};
    for (size_t i = 0; i < COUNT_OF(tables) && op_has(op, OP_KNOWN | OP_HIGHER_ORDER); i++)
        for (const Rule *rule = tables[i]; rule->names; rule++)
            if (names_op(rule->names, op))
                return *rule;
    bool pointwise = op_has(op, OP_POINTWISE) && op->n_results && op->results[0].is_tensor;
    return (Rule){.apply = pointwise ? infer_pointwise : infer_any};
}

static Rule rule_for(Inference *in, const Op *op) {
    uint32_t *slot = map_slot(in->arena, &in->rule_index, op->index);
    if (*slot == MAP_NONE) {
        *slot = in->rules.count;
        VEC_PUSH(in->arena, in->rules, find_rule(op));
    }
    return in->rules.items[*slot];
}

static bool is_complete(const Type *type) {
    return type_is_tensor(type) ? type->strides && type->device : type->kind != TYPE_UNKNOWN;
}

static void set_type(Node *node, const Type *type) {
    const Type *old = node->type;
    if (!type)
        return;
    node->type = type;
    if (old->kind != type->kind || !old->strides != !type->strides || old->device != type->device)
        node->flags |= NODE_INFERRED;
}

// Most nodes of most dumps lack only this.
static const Type *at_offset_zero(Inference *in, const Type *type) {
    uint32_t *slot = map_slot(in->arena, &in->at_offset_zero, type->index);
    if (*slot == MAP_NONE) {
        Type moved = *type;
        moved.offset = 0;
        *slot = in->types.count;
        VEC_PUSH(in->arena, in->types, type_intern(in->ctx, &moved));
    }
    return in->types.items[*slot];
}

// The getitems of each node, as linked lists. Both are NULL for a new node, which has no users yet.
typedef struct Getitems {
    NodeId *first, *next;
} Getitems;

static NodeId first_getitem(const Getitems *getitems, NodeId id) {
    return getitems->first ? getitems->first[id] : NO_NODE;
}

static Getitems find_getitems(Arena *arena, const Graph *g) {
    Getitems found = {node_table(arena, g->count), node_table(arena, g->count)};
    for (NodeId n = g->count; n-- > 0;) {
        NodeId tuple =
            g->nodes[n].op->code == OP_GETITEM ? node_operand_at(&g->nodes[n], 0) : NO_NODE;
        if (tuple != NO_NODE) {
            found.next[n] = found.first[tuple];
            found.first[tuple] = n;
        }
    }
    return found;
}

static bool returns_several(const RuleCall *s, const Getitems *getitems) {
    const Op *op = s->node->op;
    if (op->schema)
        return op->n_results > 1 || (op->n_results == 1 && op->results[0].is_list);
    if (op_wraps_call(op))
        return op->code != OP_TRITON_MUTATION;
    if (!getitems->first)
        return op_has(op, OP_HIGHER_ORDER);
    // In Python a tensor can be indexed too, but it would have had an annotation.
    NodeId item = getitems->first[s->id];
    return item != NO_NODE &&
           (op_has(op, OP_HIGHER_ORDER) || s->g->nodes[item].type->kind != TYPE_UNKNOWN);
}

// The keys of a Triton wrapper's results; NULL for an op whose results are numbered.
static Str *result_keys(RuleCall *s, Map *positions) {
    const Value *names = launch_get(s->node, LAUNCH_CLONES);
    if (s->node->op->code != OP_TRITON_FUNCTIONAL || !value_is_sequence(names) ||
        !reserve_results(s, names->count))
        return NULL;
    Str *keys = NEW(s->arena, Str, names->count + 1);
    for (uint32_t i = 0; i < names->count; i++) {
        keys[i] = value_text(&names->items[i]);
        keys[i] = keys[i] ? keys[i] : intern(s->ctx, "");
        map_put(s->arena, positions, MAP_KEY(keys[i]), i);
    }
    return keys;
}

static int64_t result_position(const Node *getitem, const Str *keys, const Map *positions) {
    const Value *key = value_at(&getitem->call->args, 1);
    if (!keys)
        return key && key->kind == VALUE_INT && key->integer < INT32_MAX ? key->integer : -1;
    uint32_t position = map_get(positions, MAP_KEY(value_text(key)));
    return position == MAP_NONE ? -1 : (int64_t)position;
}

static void infer_several(RuleCall *s, Graph *g, const Getitems *getitems, Rule rule) {
    const Op *op = s->node->op;
    Map positions = {0};
    const Str *keys = result_keys(s, &positions);
    reserve_results(s, op->n_results > 1 ? op->n_results : 0);
    for (NodeId n = first_getitem(getitems, s->id); n != NO_NODE; n = getitems->next[n]) {
        int64_t position = result_position(&g->nodes[n], keys, &positions);
        if (position < 0 || !reserve_results(s, position + 1))
            return;
        if (g->nodes[n].type->kind != TYPE_UNKNOWN)
            s->results.items[position] = g->nodes[n].type;
    }
    uint32_t count = s->results.count;
    const Type **stated = NEW_COPY(s->arena, const Type *, s->results.items, count);
    rule.apply(s);
    if (rule.apply != infer_any)
        infer_any(s);
    const Type *unknown = type_of_kind(s->ctx, TYPE_UNKNOWN);
    for (uint32_t i = 0; i < s->results.count; i++)
        if (!s->results.items[i] || (s->contradicted && (i >= count || !stated[i])))
            s->results.items[i] = unknown;
    for (NodeId n = first_getitem(getitems, s->id); n != NO_NODE; n = getitems->next[n]) {
        int64_t position = result_position(&g->nodes[n], keys, &positions);
        const Type *own = g->nodes[n].type;
        if (own == unknown || own == stated[position])
            set_type(&g->nodes[n], s->results.items[position]);
    }
    Type tuple = {
        .kind = TYPE_TUPLE, .count = s->results.count, .items = s->results.items, .keys = keys};
    if (tuple.count || keys)
        set_type(&g->nodes[s->id], type_intern(s->ctx, &tuple));
}

static void infer_node(Inference *in, RuleCall *s, Graph *g, const Getitems *getitems) {
    Node *node = &g->nodes[s->id];
    const Op *op = node->op;
    const Type *stated = node->type;
    if (is_complete(stated)) {
        if (!type_is_tensor(stated) || stated->offset != DIM_UNKNOWN || stated->special)
            return;
        if (allocates(op)) {
            node->type = at_offset_zero(in, stated);
            return;
        }
        if (op_has(op, OP_IS_VIEW) && op->code != OP_AS_STRIDED && node->n_inputs &&
            g->nodes[node->inputs[0]].type->offset == DIM_UNKNOWN)
            return;
    }
    bool untyped = stated->kind == TYPE_UNKNOWN;
    if (untyped && ((op->schema && !op->n_results) || op->code == OP_TRITON_MUTATION)) {
        set_type(node, type_of_kind(s->ctx, TYPE_NONE));
        return;
    }
    Rule rule = rule_for(in, op);
    s->variant = rule.variant;
    if (untyped && returns_several(s, getitems)) {
        infer_several(s, g, getitems, rule);
    } else if (op->code != OP_GETITEM && rule.apply != infer_pieces) {
        VEC_PUSH(s->arena, s->results, untyped ? NULL : stated);
        rule.apply(s);
        set_type(node, s->results.items[0]);
    }
}

static void infer_graph(Inference *in, Graph *g, uint32_t depth);

// A subgraph's inputs are its caller's last operands, and so have their types.
static void enter_subgraphs(Inference *in, const Graph *g, const Node *call, uint32_t depth) {
    bool passes_operands = call->op->control == CONTROL_CALL;
    for (uint32_t slot = 0; slot < call->n_inputs && depth < LIMIT_NESTING; slot++) {
        Graph *body = (Graph *)g->nodes[call->inputs[slot]].detail->subgraph;
        if (!body || map_get(&in->visited, MAP_KEY(body)) != MAP_NONE)
            continue;
        for (uint32_t i = 0;
             passes_operands && body->n_inputs < call->n_inputs && i < body->n_inputs; i++) {
            const Type *type = g->nodes[call->inputs[call->n_inputs - body->n_inputs + i]].type;
            Node *input = &body->nodes[i];
            PartialTensor t = tensor_exactly(type_is_tensor(type) ? type : NULL);
            t.offset = DIM_UNKNOWN;
            if (input->type->kind != TYPE_UNKNOWN || type_is_tensor(type))
                type = complete_type(in->ctx, input->type->kind ? input->type : NULL, &t, NULL);
            set_type(input, type);
        }
        infer_graph(in, body, depth + 1);
    }
}

static bool is_data_dependent(const Symbol *symbol) {
    return symbol->name[0] == 'u' || text_starts(symbol->name, "zuf");
}

// A data-dependent symbol is defined by the first node whose type mentions it.
static void find_bindings(Arena *arena, Graph *g) {
    Context *ctx = g->ctx;
    bool *defined = NEW(arena, bool, symbols_all(ctx).count);
    SymbolVec mentioned = {0};
    for (NodeId n = 0; n < g->count; n++) {
        VEC(Str) binds = {0};
        mentioned.count = 0;
        type_collect_symbols(ctx, g->nodes[n].type, arena, &mentioned);
        for (uint32_t i = 0; i < mentioned.count; i++) {
            const Symbol *symbol = mentioned.items[i];
            if (!defined[symbol->index] && n >= g->n_inputs && is_data_dependent(symbol))
                VEC_PUSH(ctx->arena, binds, symbol->name);
            defined[symbol->index] = true;
        }
        if (binds.count && !g->nodes[n].detail->n_binds) {
            NodeDetail *detail = graph_edit_detail(g, n);
            detail->binds = binds.items;
            detail->n_binds = binds.count;
        }
    }
}

static void infer_graph(Inference *in, Graph *g, uint32_t depth) {
    uint32_t *visited = map_slot(in->arena, &in->visited, MAP_KEY(g));
    if (*visited != MAP_NONE)
        return;
    *visited = 0;
    in->budget += 16 * (uint64_t)g->count;
    RuleCall s = {.ctx = in->ctx, .arena = arena_new(in->arena), .g = g, .budget = &in->budget};
    Getitems getitems = find_getitems(s.arena, g);
    for (s.id = g->n_inputs; s.id + 1 < g->count; s.id++) {
        s.node = &g->nodes[s.id];
        s.results.count = 0;
        s.contradicted = false;
        if (op_has(s.node->op, OP_HIGHER_ORDER))
            enter_subgraphs(in, g, s.node, depth);
        if (s.node->op->code != OP_ATTR)
            infer_node(in, &s, g, &getitems);
    }
    if (symbols_all(in->ctx).count)
        find_bindings(s.arena, g);
    arena_free(s.arena);
}

void infer_module(Module *module, Place place) {
    Inference in = {.ctx = module->ctx, .arena = arena_new(module->ctx->arena), .budget = 1 << 16};
    assume_inputs((Graph *)module->main, place);
    infer_graph(&in, (Graph *)module->main, 0);
    for (uint32_t i = module->subgraphs.count; i-- > 0;)
        infer_graph(&in, (Graph *)module->subgraphs.items[i], 0);
    arena_free(in.arena);
}

Inference *inference_new(Context *ctx, Arena *arena) {
    Inference *in = NEW(arena, Inference, 1);
    *in = (Inference){.ctx = ctx, .arena = arena};
    return in;
}

static const Type *item_type(const Type *tuple, const Value *key) {
    for (uint32_t i = 0; i < tuple->count; i++)
        if (tuple->keys ? tuple->keys[i] == value_text(key) : value_int(key, -1) == i)
            return tuple->items[i];
    return NULL;
}

const Type *infer_type(Inference *in, Graph *g, NodeId id) {
    Node *node = &g->nodes[id];
    uint8_t flags = node->flags;
    uint64_t budget = MOST_RESULTS;
    RuleCall s = {in->ctx, arena_new(in->arena), g, id, node, .budget = &budget};
    if (node->op->code == OP_GETITEM && node->n_inputs)
        set_type(node, item_type(g->nodes[node->inputs[0]].type, value_at(&node->call->args, 1)));
    else
        infer_node(in, &s, g, &(Getitems){0});
    arena_free(s.arena);
    node->flags = flags; // NODE_INFERRED is about what a dump left out
    return node->type;
}

const Type *infer_result(Inference *in, const Node *call, const Type *const *operands,
                         uint32_t index) {
    // The rules read a graph, so the call gets one of its own.
    static const NodeDetail plain;
    uint32_t count = call->n_inputs;
    Node *nodes = NEW_RAW(in->arena, Node, count + 1);
    NodeId *inputs = NEW_RAW(in->arena, NodeId, count);
    const Op *input = op_get(in->ctx, "input");
    for (uint32_t slot = 0; slot < count; slot++) {
        nodes[slot] = (Node){.op = input, .type = operands[slot], .detail = &plain};
        inputs[slot] = slot;
    }
    nodes[count] = *call;
    nodes[count].inputs = inputs;
    nodes[count].type = type_of_kind(in->ctx, TYPE_UNKNOWN);
    Graph g = {.ctx = in->ctx, .nodes = nodes, .count = count + 1, .n_inputs = count};
    Rule rule = rule_for(in, call->op);
    uint64_t budget = index < MOST_RESULTS ? index + 1 + call->op->n_results : 0;
    RuleCall s = {in->ctx,      arena_new(in->arena), &g, count, &nodes[count],
                  rule.variant, .budget = &budget};
    const Type *type = NULL;
    if (reserve_results(&s, (int64_t)index + 1)) {
        rule.apply(&s);
        type = s.results.items[index];
    }
    arena_free(s.arena);
    return type;
}

static void warn_of_sizes(RuleCall *s) {
    Buf operands = {.arena = s->arena};
    for (uint32_t slot = 0, shown = 0; slot < s->node->n_inputs && shown < 4; slot++) {
        const Type *type = s->g->nodes[s->node->inputs[slot]].type;
        if (type_is_tensor(type))
            buf_printf(&operands, "%s%s", shown++ ? " and " : "",
                       type_brief(s->arena, s->ctx, type));
    }
    node_diag(s->g, s->id, SEVERITY_WARNING, "inconsistent-sizes", "%s calls %s%s%s, which %s%s",
              s->node->name, s->node->op->name, operands.size ? " on " : "", buf_text(&operands),
              s->impossible ? "PyTorch would refuse" : "does not give the annotated ",
              s->impossible ? "" : type_brief(s->arena, s->ctx, s->node->type));
}

// The layers of a model repeat the same calls, so each is looked at once.
static bool sizes_fit(Inference *in, const Graph *g) {
    RuleCall s = {.ctx = in->ctx, .arena = in->arena, .g = g, .budget = &in->budget};
    for (s.id = g->n_inputs; s.id + 1 < g->count; s.id++) {
        const Node *node = s.node = &g->nodes[s.id];
        if (!type_is_tensor(node->type) || !node->op->schema || op_has(node->op, OP_MUTATES))
            continue;
        uint64_t key =
            hash_mix(MAP_PAIR(node->op->index, node->call->index), (uintptr_t)node->type);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            key = hash_mix(key, (uintptr_t)g->nodes[node->inputs[slot]].type);
        if (++*map_slot(in->arena, &in->visited, key)) // 0 the first time
            continue;
        Rule rule = rule_for(in, node->op);
        s.variant = rule.variant;
        s.results.count = 0;
        VEC_PUSH(s.arena, s.results, node->type);
        rule.apply(&s);
        if (s.impossible || s.contradicted) {
            warn_of_sizes(&s);
            return false;
        }
    }
    return true;
}

void check_sizes(const Module *module) {
    Inference in = {.ctx = module->ctx, .arena = arena_new(module->ctx->arena)};
    bool fit = sizes_fit(&in, module->main);
    for (uint32_t i = 0; fit && i < module->subgraphs.count; i++)
        fit = sizes_fit(&in, module->subgraphs.items[i]);
    arena_free(in.arena);
}
