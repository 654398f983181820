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
        Str key = value_text(&old->items[2 * i]);
        if (!text_is(key, "tensors_to_clone") && !text_is(key, "tensor_bases") &&
            !text_is(key, "writes"))
            keywords_add(&kwargs, old->items[2 * i], lower_expand(l, id, &old->items[2 * i + 1]));
    }
    keywords_add(&kwargs, string_value(l->ctx, "writes"),
                 lower_expand(l, id, dict_get(old, "tensors_to_clone")));
    build_replace(&l->r, id,
                  (NewNode){"higher_order.triton_kernel_wrapper_mutation", EMPTY_LIST,
                            keywords_value(&kwargs), type_of_kind(l->ctx, TYPE_NONE)});
}

// The keywords with which v2 describes a written argument: "_x_base_index", "_xs_0_slice_dim".
typedef struct Description {
    Lowering *l;
    NodeId id;
    Map index; // of each keyword's value
} Description;

static const Value *described(const Description *d, const char *prefix, const char *field) {
    Str key = intern(d->l->ctx, arena_printf(d->l->arena, "%s_%s", prefix, field));
    uint32_t i = map_get(&d->index, MAP_KEY(key));
    return i == MAP_NONE ? NULL : &d->l->g->nodes[d->id].call->kwargs.items[i];
}

static Value described_value(const Description *d, const char *prefix, const char *field) {
    const Value *v = described(d, prefix, field);
    return v ? lower_expand(d->l, d->id, v) : NONE_VALUE;
}

static Value described_view(const Description *d, const char *prefix) {
    Lowering *l = d->l;
    const Value *bases = dict_get(&l->g->nodes[d->id].call->kwargs, "_all_bases");
    int64_t index = value_int(described(d, prefix, "base_index"), -1);
    const Value *stored = index >= 0 && index < INT32_MAX ? value_at(bases, (uint32_t)index) : NULL;
    if (!stored || stored->kind != VALUE_OPERAND)
        return NONE_VALUE;
    Value base = lower_expand(l, d->id, stored);
    const char *op = "aten.as_strided.default";
    const char *fields[3] = {"size", "stride", "storage_offset"};
    if (!described(d, prefix, "storage_offset")) {
        if (!described(d, prefix, "slice_dim"))
            return base;
        op = "aten.slice.Tensor";
        fields[0] = "slice_dim", fields[1] = "slice_start", fields[2] = "slice_end";
    }
    Value args[4] = {base};
    for (int i = 0; i < 3; i++)
        args[i + 1] = described_value(d, prefix, fields[i]);
    return NODE_VALUE(lower_add_view(l, d->id, op, ITEMS_VALUE(VALUE_LIST, args, 4), EMPTY_DICT));
}

static Value described_list(const Description *d, const char *prefix) {
    int64_t length = value_int(described(d, prefix, "length"), -1);
    if (length < 0 || length > d->index.count)
        return NONE_VALUE;
    Value *items = NEW_RAW(d->l->arena, Value, (size_t)length);
    for (uint32_t i = 0; i < length; i++)
        items[i] = described_view(d, arena_printf(d->l->arena, "%s_%u", prefix, i));
    return ITEMS_VALUE(VALUE_LIST, items, (uint32_t)length);
}

// Whether `prefix` is "<list>_<number>" for a list that the call describes.
static bool is_list_item(const Description *d, const char *prefix) {
    const char *last = strrchr(prefix, '_');
    if (!last || last == prefix || !last[1] || last[1 + strspn(last + 1, "0123456789")])
        return false;
    return described(d, arena_strndup(d->l->arena, prefix, (size_t)(last - prefix)), "length");
}

static const char *without_suffix(Arena *arena, Str key, const char *suffix) {
    size_t length = str_length(key), cut = strlen(suffix);
    return length > cut + 1 && text_ends(key, suffix) ? arena_strndup(arena, key, length - cut)
                                                      : NULL;
}

static void add_described(const Description *d, Str key, Keywords *kwargs) {
    Lowering *l = d->l;
    const char *list = without_suffix(l->arena, key, "_length");
    const char *view = without_suffix(l->arena, key, "_base_index");
    if (list)
        keywords_add(kwargs, string_value(l->ctx, list + 1), described_list(d, list));
    else if (view && !is_list_item(d, view))
        keywords_add(kwargs, string_value(l->ctx, view + 1), described_view(d, view));
}

// The wrapped op's arguments by name.
static Keywords unwrap_arguments(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const Value *old = &node->call->kwargs;
    Description d = {.l = l, .id = id};
    for (uint32_t i = 0; i < old->count; i++)
        map_put(l->arena, &d.index, MAP_KEY(value_text(&old->items[2 * i])), 2 * i + 1);
    Keywords kwargs = keywords_new(l->arena, old->count);
    for (uint32_t i = 0; i < old->count; i++) {
        Str key = value_text(&old->items[2 * i]);
        if (key[0] != '_' || op_param_index(node_wrapped_op(node), key) >= 0)
            keywords_add(&kwargs, old->items[2 * i], lower_expand(l, id, &old->items[2 * i + 1]));
        else if (node->op->code == OP_AUTO_FUNCTIONALIZED_V2)
            add_described(&d, key, &kwargs);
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

static uint32_t count_own_results(const Node *node, const Site *site) {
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
typedef struct Signature {
    const char *op, *body, *fixed[3], *lists[2];
    bool spread; // the list's items are arguments of their own, not a tuple
} Signature;

static const Signature signatures[] = {
    {"higher_order.cond", "true_fn", {"pred", "true_fn", "false_fn"}, {"operand"}},
    {"higher_order.while_loop",
     "body_fn",
     {"cond_fn", "body_fn"},
     {"carried_input", "additional_input"}},
    {"higher_order.invoke_subgraph", "subgraph", {"subgraph", "identifier"}, {"arg"}, true},
};

static const Signature *signature_of(const Op *op) {
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (text_is(op->name, signatures[i].op))
            return &signatures[i];
    return NULL;
}

// The subgraph whose outputs are the wrapped op's results, or NULL.
static const Graph *body_of(const Graph *g, const Node *node, const Signature *signature) {
    NodeId attr = node_operand(node, dict_get(&node->call->kwargs, signature->body));
    return attr == NO_NODE ? NULL : g->nodes[attr].detail->subgraph;
}

bool custom_can_be_unwrapped(const Graph *g, const Node *node) {
    const Op *op = node_wrapped_op(node);
    if (!op || !op_has(op, OP_HIGHER_ORDER))
        return op;
    return signature_of(op) && body_of(g, node, signature_of(op));
}

static Value higher_order_arguments(Arena *arena, const Signature *signature, const Value *kwargs) {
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
    uint32_t count = graph_n_outputs(body_of(l->g, node, signature_of(op)));
    const Type *all = node->type, *type = type_of_kind(l->ctx, TYPE_UNKNOWN);
    if (all->kind == TYPE_TUPLE && all->count >= count)
        type =
            type_intern(l->ctx, &(Type){.kind = TYPE_TUPLE, .count = count, .items = all->items});
    Value args = higher_order_arguments(l->arena, signature_of(op), kwargs);
    build_replace(&l->r, id, (NewNode){op->name, args, .type = type});
}

bool lower_custom(Lowering *l, NodeId id) {
    const Node *node = &l->g->nodes[id];
    const Site *site = l->sites.of[id];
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
