#include "api/value.h"

#include "support/limits.h"

graphopt_value graphopt_none(void) {
    return (graphopt_value){GRAPHOPT_NONE};
}

graphopt_value graphopt_result(graphopt_node node) {
    return (graphopt_value){GRAPHOPT_NODE, .as.node = node};
}

graphopt_value graphopt_bool(int truth) {
    return (graphopt_value){GRAPHOPT_BOOL, .as.integer = truth != 0};
}

graphopt_value graphopt_int(int64_t integer) {
    return (graphopt_value){GRAPHOPT_INT, .as.integer = integer};
}

graphopt_value graphopt_float(double number) {
    return (graphopt_value){GRAPHOPT_FLOAT, .as.number = number};
}

graphopt_value graphopt_text(graphopt_value_kind kind, const char *text) {
    return (graphopt_value){kind, .as.text = text};
}

graphopt_value graphopt_list(const graphopt_value *items, uint32_t count) {
    return (graphopt_value){GRAPHOPT_LIST, count, .as.items = items};
}

graphopt_value graphopt_keyword(const char *name, graphopt_value value) {
    value.keyword = name;
    return value;
}

graphopt_value value_export(Arena *arena, const Value *v) {
    switch (v->kind) {
    case VALUE_NONE:
        return graphopt_none();
    case VALUE_NODE:
        return graphopt_result(v->node);
    case VALUE_BOOL:
        return graphopt_bool(v->integer != 0);
    case VALUE_INT:
        return graphopt_int(v->integer);
    case VALUE_FLOAT:
        return graphopt_float(v->number);
    case VALUE_STRING:
        return graphopt_text(GRAPHOPT_STRING, v->text);
    case VALUE_DTYPE:
        return graphopt_text(GRAPHOPT_DTYPE, v->dtype->name);
    case VALUE_DEVICE:
        return graphopt_text(GRAPHOPT_DEVICE, v->text);
    case VALUE_ENUM:
        return graphopt_text(GRAPHOPT_ENUM, v->text);
    case VALUE_LIST:
    case VALUE_TUPLE: {
        graphopt_value *items = NEW(arena, graphopt_value, v->count);
        for (uint32_t i = 0; i < v->count; i++)
            items[i] = value_export(arena, &v->items[i]);
        return graphopt_list(items, v->count);
    }
    default:
        return (graphopt_value){GRAPHOPT_OTHER, .as.other = v};
    }
}

static bool import(Context *ctx, const graphopt_value *v, unsigned depth, Value *out) {
    switch (v->kind) {
    case GRAPHOPT_NONE:
        *out = NONE_VALUE;
        return true;
    case GRAPHOPT_NODE:
        *out = NODE_VALUE(v->as.node);
        return true;
    case GRAPHOPT_BOOL:
    case GRAPHOPT_INT:
        *out = v->kind == GRAPHOPT_INT ? INT_VALUE(v->as.integer) : BOOL_VALUE(v->as.integer);
        return true;
    case GRAPHOPT_FLOAT:
        *out = FLOAT_VALUE(v->as.number);
        return true;
    case GRAPHOPT_DTYPE:
        *out = (Value){VALUE_DTYPE, .dtype = v->as.text ? dtype_named(v->as.text) : NULL};
        return out->dtype;
    case GRAPHOPT_STRING:
    case GRAPHOPT_DEVICE:
    case GRAPHOPT_ENUM:
        *out = string_value(ctx, v->as.text);
        out->kind = v->kind == GRAPHOPT_DEVICE ? VALUE_DEVICE
                    : v->kind == GRAPHOPT_ENUM ? VALUE_ENUM
                                               : VALUE_STRING;
        return v->as.text;
    case GRAPHOPT_LIST:
        *out = EMPTY_LIST;
        for (uint32_t i = 0; i < v->count; i++) {
            Value item;
            if (!v->as.items || depth >= LIMIT_NESTING ||
                !import(ctx, &v->as.items[i], depth + 1, &item))
                return false;
            value_push(ctx, out, item);
        }
        return true;
    case GRAPHOPT_OTHER:
        *out = v->as.other ? *(const Value *)v->as.other : NONE_VALUE;
        return v->as.other;
    default:
        return false;
    }
}

static const char *schema_fault(Arena *arena, const Op *op, const Value *args,
                                const Value *kwargs) {
    if (args->count > op->n_params || (args->count && op->params[args->count - 1].keyword_only))
        return "it is given too many positional arguments";
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str keyword = kwargs->items[2 * i].text;
        if (op_param_index(op, keyword) < (int)args->count)
            return arena_printf(arena, "the keyword '%s' is unknown, or given twice", keyword);
    }
    for (uint32_t i = args->count; i < op->n_params; i++)
        if (!op->params[i].has_default && !dict_get(kwargs, op->params[i].name))
            return arena_printf(arena, "'%s' is missing", op->params[i].name);
    return NULL;
}

const char *call_import(Context *ctx, const Op *op, const graphopt_value *arguments, uint32_t count,
                        Value *args, Value *kwargs) {
    *args = EMPTY_LIST;
    *kwargs = EMPTY_DICT;
    if (!op_has(op, OP_KNOWN | OP_HIGHER_ORDER))
        return "there is no such op; name the overload too, or declare it with --schema";
    for (uint32_t i = 0; i < count; i++) {
        Value item;
        if (!arguments || !import(ctx, &arguments[i], 0, &item))
            return arena_printf(ctx->arena, "argument %u is not a valid value", i);
        if (arguments[i].keyword)
            dict_put(ctx, kwargs, arguments[i].keyword, item);
        else
            value_push(ctx, args, item);
    }
    const char *fault = op->schema ? schema_fault(ctx->arena, op, args, kwargs) : NULL;
    return fault ? arena_printf(ctx->arena, "%s; the schema is %s", fault, op->schema) : NULL;
}
