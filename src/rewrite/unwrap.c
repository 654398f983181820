// Unwraps functional Triton launches and auto_functionalized calls.
#include "rewrite/lowering.h"

// A dict being built, with room for as many pairs as it was made for.
typedef struct Keywords {
    Value *items;
    uint32_t count;
} Keywords;

static Keywords keywords_new(Arena *arena, uint32_t room) {
    return (Keywords){.items = NEW_RAW(arena, Value, 2 * (size_t)room)};
}

static void keywords_add(Keywords *k, Value key, Value item) {
    k->items[2 * k->count] = key;
    k->items[2 * k->count++ + 1] = item;
}

static Value keywords_value(const Keywords *k) {
    return ITEMS_VALUE(VALUE_DICT, k->items, k->count);
}

void lower_kernel(Lowering *l, NodeId id) {
    const Value *old = &l->g->nodes[id].call->kwargs;
    lower_targets(l, id);
    Keywords kwargs = keywords_new(l->arena, old->count + 1);
    for (uint32_t i = 0; i < old->count; i++) {
        LaunchField field = launch_field(value_text(&old->items[2 * i]));
        if (field != LAUNCH_CLONES && field != LAUNCH_BASES && field != LAUNCH_WRITES)
            keywords_add(&kwargs, old->items[2 * i], lower_expand(l, id, &old->items[2 * i + 1]));
    }
    keywords_add(&kwargs, string_value(l->ctx, launch_keyword(LAUNCH_WRITES)),
                 lower_expand(l, id, launch_get(&l->g->nodes[id], LAUNCH_CLONES)));
    build_replace(&l->r, id,
                  (NewNode){"higher_order.triton_kernel_wrapper_mutation", EMPTY_LIST,
                            keywords_value(&kwargs), type_of_kind(l->ctx, TYPE_NONE)});
}

static Value add_base_view(Lowering *l, NodeId id, const BaseView *view) {
    if (!view->base)
        return NONE_VALUE;
    Value args[4] = {lower_expand(l, id, view->base)};
    if (view->code == OP_ALIAS)
        return args[0];
    for (int i = 0; i < 3; i++)
        args[i + 1] = view->args[i] ? lower_expand(l, id, view->args[i]) : NONE_VALUE;
    const char *op = view->code == OP_SLICE ? "aten.slice.Tensor" : "aten.as_strided.default";
    return NODE_VALUE(lower_add_view(l, id, op, ITEMS_VALUE(VALUE_LIST, args, 4), EMPTY_DICT));
}

// The wrapped op's arguments by name.
static Keywords unwrap_arguments(Lowering *l, NodeId id) {
    CallArguments arguments = call_decode(l->arena, l->ctx, &l->g->nodes[id]).arguments;
    Keywords kwargs = keywords_new(l->arena, arguments.count);
    for (uint32_t i = 0; i < arguments.count; i++) {
        const CallArgument *argument = &arguments.items[i];
        Value *views = NEW_RAW(l->arena, Value, argument->n_views);
        for (uint32_t k = 0; k < argument->n_views; k++)
            views[k] = add_base_view(l, id, &argument->views[k]);
        keywords_add(&kwargs, string_value(l->ctx, argument->name),
                     argument->value     ? lower_expand(l, id, argument->value)
                     : argument->is_list ? ITEMS_VALUE(VALUE_LIST, views, argument->n_views)
                                         : views[0]);
    }
    return kwargs;
}

// Takes the leading arguments out of `kwargs`, as far as the schema allows them by position.
static Value take_positional(Arena *arena, const Op *op, Keywords *kwargs) {
    Value *args = NEW_RAW(arena, Value, op->n_params);
    uint32_t count = 0;
    for (; count < op->n_params && !op->params[count].keyword_only; count++) {
        Value dict = keywords_value(kwargs);
        const Value *found = dict_get(&dict, op->params[count].name);
        if (!found)
            break;
        args[count] = *found;
        size_t at = (size_t)(found - kwargs->items) - 1;
        kwargs->count--;
        memmove(&kwargs->items[at], &kwargs->items[at + 2],
                (2 * (size_t)kwargs->count - at) * sizeof(Value));
    }
    return ITEMS_VALUE(VALUE_LIST, args, count);
}

static uint32_t count_own_results(const Node *node, const WriteSite *site) {
    const Op *op = node_wrapped_op(node);
    if (op->schema)
        return op->n_results ? op->n_results : 1;
    int64_t first = value_int(&site->writes.items[0].result, 1);
    return first > 1 && first < INT32_MAX ? (uint32_t)first : 1;
}

static const Type *own_type(Context *ctx, const Node *node, uint32_t n_own) {
    const Op *op = node_wrapped_op(node);
    const Type *all = node->type;
    if (op->schema && !op->n_results)
        return type_of_kind(ctx, TYPE_NONE);
    if (all->kind != TYPE_TUPLE || all->count < n_own)
        return type_of_kind(ctx, TYPE_UNKNOWN);
    if (n_own == 1)
        return all->items[0];
    return type_intern(ctx, &(Type){.kind = TYPE_TUPLE, .count = n_own, .items = all->items});
}

// The higher-order ops that PyTorch wraps when a body writes. The wrapper has their arguments as
// keywords: `fixed` by name, and then each of `lists` item by item, as "operand0", "operand1".
typedef struct ControlOp {
    const char *op, *body, *fixed[3], *lists[2];
    bool spread; // the list's items are arguments of their own, not a tuple
} ControlOp;

static const ControlOp control_ops[] = {
    {"higher_order.cond", "true_fn", {"pred", "true_fn", "false_fn"}, {"operand"}},
    {"higher_order.while_loop",
     "body_fn",
     {"cond_fn", "body_fn"},
     {"carried_input", "additional_input"}},
    {"higher_order.invoke_subgraph", "subgraph", {"subgraph", "identifier"}, {"arg"}, true},
};

static const ControlOp *control_op(const Op *op) {
    for (size_t i = 0; i < COUNT_OF(control_ops); i++)
        if (text_is(op->name, control_ops[i].op))
            return &control_ops[i];
    return NULL;
}

// The subgraph whose outputs are the wrapped op's results, or NULL.
static const Graph *body_of(const Graph *g, const Node *node, const ControlOp *signature) {
    NodeId attr = node_operand(node, dict_get(&node->call->kwargs, signature->body));
    return attr == NO_NODE ? NULL : g->nodes[attr].detail->subgraph;
}

bool custom_can_be_unwrapped(const Graph *g, const Node *node) {
    const Op *op = node_wrapped_op(node);
    if (!op || !op_has(op, OP_HIGHER_ORDER))
        return op;
    return control_op(op) && body_of(g, node, control_op(op));
}

static Value higher_order_arguments(Arena *arena, const ControlOp *signature, const Value *kwargs) {
    VEC(Value) args = {0};
    for (size_t i = 0; i < COUNT_OF(signature->fixed) && signature->fixed[i]; i++) {
        const Value *v = dict_get(kwargs, signature->fixed[i]);
        VEC_PUSH(arena, args, v ? *v : NONE_VALUE);
    }
    for (size_t i = 0; i < COUNT_OF(signature->lists) && signature->lists[i]; i++) {
        uint32_t first = args.count;
        for (const Value *v; (v = dict_get(kwargs, arena_printf(arena, "%s%u", signature->lists[i],
                                                                args.count - first)));)
            VEC_PUSH(arena, args, *v);
        if (signature->spread)
            continue;
        uint32_t count = args.count - first;
        Value *items = NEW_COPY(arena, Value, args.items + first, count);
        args.count = first;
        VEC_PUSH(arena, args, ITEMS_VALUE(VALUE_TUPLE, items, count));
    }
    return ITEMS_VALUE(VALUE_LIST, args.items, args.count);
}

// It returns a tuple even of one result, so its getitems stay as they are.
static void lower_higher_order(Lowering *l, NodeId id, const Value *kwargs) {
    const Node *node = &l->g->nodes[id];
    const Op *op = node_wrapped_op(node);
    uint32_t count = graph_n_outputs(body_of(l->g, node, control_op(op)));
    const Type *all = node->type, *type = type_of_kind(l->ctx, TYPE_UNKNOWN);
    if (all->kind == TYPE_TUPLE && all->count >= count)
        type =
            type_intern(l->ctx, &(Type){.kind = TYPE_TUPLE, .count = count, .items = all->items});
    Value args = higher_order_arguments(l->arena, control_op(op), kwargs);
    build_replace(&l->r, id, (NewNode){op->name, args, .type = type});
}

bool lower_custom(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const WriteSite *site = l->sites.of[id];
    if (!custom_can_be_unwrapped(l->g, node))
        return false;
    const Op *op = node_wrapped_op(node);
    lower_targets(l, id);
    Keywords kwargs = unwrap_arguments(l, id);
    if (op_has(op, OP_HIGHER_ORDER)) {
        Value all = keywords_value(&kwargs);
        lower_higher_order(l, id, &all);
        return true;
    }
    Value args = take_positional(l->arena, op, &kwargs);
    l->n_own[id] = count_own_results(node, site);
    build_replace(
        &l->r, id,
        (NewNode){op->name, args, keywords_value(&kwargs), own_type(l->ctx, node, l->n_own[id])});
    return true;
}
