#include "ir/call.h"

#include "ir/words.h"

const Op *node_wrapped_op(const Node *node) {
    OpCode code = node->op->code;
    if (code != OP_WITH_EFFECTS && code != OP_AUTO_FUNCTIONALIZED &&
        code != OP_AUTO_FUNCTIONALIZED_V2)
        return NULL;
    const Value *op = value_at(&node->call->args, code == OP_WITH_EFFECTS);
    return op && op->kind == VALUE_OP ? op->op : NULL;
}

const Op *node_called_op(const Node *node) {
    const Op *wrapped = node_wrapped_op(node);
    return wrapped ? wrapped : node->op;
}

const Value *node_called_param(const Node *node, uint32_t index) {
    const Op *op = node_wrapped_op(node);
    if (!op)
        return node_param(node, index);
    const Value *v = NULL;
    if (node->op->code == OP_WITH_EFFECTS)
        v = value_at(&node->call->args, index + 2);
    if (index >= op->n_params)
        return v;
    const Param *param = &op->params[index];
    v = v ? v : dict_get(&node->call->kwargs, param->name);
    return v ? v : param->has_default ? &param->default_value : NULL;
}

// auto_functionalized_v2 describes a written argument x by keywords "_x" + one of these endings.
// The first six are the arguments of as_strided and of slice.
enum { VIEW_FIELDS = 6, FIELD_ALIAS = VIEW_FIELDS, FIELD_BASE, FIELD_LENGTH, NO_FIELD };
static const char *const endings[NO_FIELD] = {"_size",      "_stride",      "_storage_offset",
                                              "_slice_dim", "_slice_start", "_slice_end",
                                              "_alias",     "_base_index",  "_length"};

typedef struct Keyword {
    Str argument;
    int field;
    CallArgument list; // for FIELD_LENGTH
} Keyword;

static Keyword split_keyword(Context *ctx, Str key) {
    for (int field = 0; key && key[0] == '_' && field < NO_FIELD; field++) {
        size_t ending = strlen(endings[field]);
        if (str_length(key) > ending + 1 && text_ends(key, endings[field]))
            return (Keyword){intern_n(ctx, key + 1, str_length(key) - ending - 1), field};
    }
    return (Keyword){key, NO_FIELD};
}

static BaseView view_of_base(const Value *bases, Str name, const Value *index) {
    int64_t at = value_int(index, -1);
    const Value *base = at >= 0 && at < bases->count ? &bases->items[at] : NULL;
    return (BaseView){name, base && base->kind == VALUE_OPERAND ? base : NULL, at, OP_ALIAS};
}

// `views` maps names to places in call->views. Those of the list's items are taken out of it.
static CallArgument list_argument(Arena *arena, Context *ctx, const DecodedCall *call, Map *views,
                                  Str name, int64_t length) {
    static const Value none = {.kind = VALUE_NONE};
    if (length < 0 || length > call->views.count)
        return (CallArgument){name, &none, true};
    BaseView *items = NEW(arena, BaseView, length);
    for (uint32_t i = 0; i < length; i++) {
        Str item = intern(ctx, arena_printf(arena, "%s_%u", name, i));
        uint32_t *at = map_slot(arena, views, MAP_KEY(item));
        if (*at != MAP_NONE)
            items[i] = call->views.items[*at];
        *at = MAP_NONE;
    }
    return (CallArgument){name, NULL, true, length, items};
}

DecodedCall call_decode(Arena *arena, Context *ctx, const Node *node) {
    static const Value no_bases = {.kind = VALUE_LIST};
    const Value *kwargs = &node->call->kwargs, *bases = dict_get(kwargs, "_all_bases");
    DecodedCall call = {node_wrapped_op(node), value_is_sequence(bases) ? bases : &no_bases};
    Keyword *keywords = NEW_RAW(arena, Keyword, kwargs->count);
    Map views = {0};
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str key = value_text(&kwargs->items[2 * i]);
        bool plain = node->op->code != OP_AUTO_FUNCTIONALIZED_V2 ||
                     (key && call.callee && op_param_index(call.callee, key) >= 0);
        Keyword k = keywords[i] = plain ? (Keyword){key, NO_FIELD} : split_keyword(ctx, key);
        if (k.field != FIELD_BASE)
            continue;
        map_put(arena, &views, MAP_KEY(k.argument), call.views.count);
        VEC_PUSH(arena, call.views,
                 view_of_base(call.bases, k.argument, &kwargs->items[2 * i + 1]));
    }
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Keyword *k = &keywords[i];
        uint32_t at = map_get(&views, MAP_KEY(k->argument));
        if (k->field <= FIELD_ALIAS && at == MAP_NONE) {
            *k = (Keyword){value_text(&kwargs->items[2 * i]), NO_FIELD};
        } else if (k->field < VIEW_FIELDS) {
            call.views.items[at].code = k->field < 3 ? OP_AS_STRIDED : OP_SLICE;
            call.views.items[at].args[k->field % 3] = &kwargs->items[2 * i + 1];
        }
    }
    for (uint32_t i = 0; i < kwargs->count; i++)
        if (keywords[i].field == FIELD_LENGTH)
            keywords[i].list = list_argument(arena, ctx, &call, &views, keywords[i].argument,
                                             value_int(&kwargs->items[2 * i + 1], -1));
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str name = keywords[i].argument;
        const Value *v = &kwargs->items[2 * i + 1];
        uint32_t at = map_get(&views, MAP_KEY(name));
        if (keywords[i].field == FIELD_LENGTH)
            VEC_PUSH(arena, call.arguments, keywords[i].list);
        else if (keywords[i].field == FIELD_BASE && at != MAP_NONE)
            VEC_PUSH(arena, call.arguments,
                     (CallArgument){name, NULL, false, 1, &call.views.items[at]});
        else if (keywords[i].field == NO_FIELD && name && v != bases &&
                 !text_is(name, "_op_schema"))
            VEC_PUSH(arena, call.arguments, (CallArgument){name, v});
    }
    return call;
}

bool call_has_strided_view(const Node *node) {
    const Value *kwargs = &node->call->kwargs;
    for (uint32_t i = 0; node->op->code == OP_AUTO_FUNCTIONALIZED_V2 && i < kwargs->count; i++) {
        Str key = value_text(&kwargs->items[2 * i]);
        if (key && text_ends(key, "_storage_offset"))
            return true;
    }
    return false;
}

Value call_flat_arguments(Arena *arena, const Node *node) {
    const Value *args = &node->call->args;
    VEC(Value) flat = {0};
    for (const Value *v = args->items; v < args->items + args->count; v++)
        for (uint32_t i = 0; i < (value_is_sequence(v) ? v->count : 1); i++)
            VEC_PUSH(arena, flat, value_is_sequence(v) ? v->items[i] : *v);
    return ITEMS_VALUE(VALUE_LIST, flat.items, flat.count);
}

static const char *const launch_keywords[LAUNCH_OTHER + 1] = {
    "kernel_idx", "constant_args_idx", "kwargs", "tensors_to_clone", "tensor_bases",
    "writes",     "launch_kwargs",     "grid"};

LaunchField launch_field(const char *keyword) {
    int index = keyword ? word_index(launch_keywords, keyword) : -1;
    return index < 0 ? LAUNCH_OTHER : (LaunchField)index;
}

const char *launch_keyword(LaunchField field) {
    return launch_keywords[field];
}

const Value *launch_get(const Node *launch, LaunchField field) {
    return dict_get(&launch->call->kwargs, launch_keywords[field]);
}

int64_t launch_index(const Node *launch) {
    return value_int(launch_get(launch, LAUNCH_KERNEL), -1);
}

const Value *launch_arguments(const Node *launch) {
    static const Value none = {.kind = VALUE_DICT};
    const Value *arguments = launch_get(launch, LAUNCH_ARGUMENTS);
    return arguments && arguments->kind == VALUE_DICT ? arguments : &none;
}
