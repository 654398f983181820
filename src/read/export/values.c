// The arguments and types of an exported program.
#include "read/export/tree.h"

#include "read/names.h"
#include "support/limits.h"

// The export schema's own codes, which are not c10's.
static const char *const dtype_names[] = {
    [1] = "uint8",     "int8",
    "int16",           "int32",
    "int64",           "float16",
    "float32",         "float64",
    "complex32",       "complex64",
    "complex128",      "bool",
    "bfloat16",        [28] = "uint16",
    "float8_e4m3fn",   "float8_e5m2",
    "float8_e4m3fnuz", "float8_e5m2fnuz",
    "float8_e8m0fnu",  "uint32",
    "uint64",
};
static const char *const layout_names[] = {
    [1] = "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr",
    "sparse_bsc",       "_mkldnn",    "strided",
};
static const char *const format_names[] = {
    [1] = "contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};

static const char *read_code(Export *x, const cJSON *item, const char *const *names, size_t count,
                             const char *what) {
    int64_t code = export_int(x, item);
    if (code > 0 && code < (int64_t)count && names[code])
        return names[code];
    export_fail(x, "bad-export", "%lld is no %s that this version knows", (long long)code, what);
    return names[1];
}

#define READ_CODE(x, item, names, what) read_code(x, item, names, COUNT_OF(names), what)

static const Dtype *read_dtype(Export *x, const cJSON *item) {
    const Dtype *dtype = dtype_named(READ_CODE(x, item, dtype_names, "dtype"));
    return dtype ? dtype : dtype_named("uint8");
}

static Str read_name(Export *x, const cJSON *item) {
    Str name = export_string(x, item);
    if (!is_dotted_name(name, str_length(name)))
        export_fail(x, "bad-export", "\"%s\" is not the name of a device or an op", name);
    return name;
}

static Str read_device(Export *x, const cJSON *device) {
    Str type = read_name(x, export_member(device, "type"));
    const cJSON *index = export_member(device, "index");
    if (!cJSON_IsNumber(index) || index->valuedouble < 0)
        return type;
    return intern(x->ctx, arena_printf(x->arena, "%s:%lld", type, (long long)export_int(x, index)));
}

// SymPy's srepr gives relations longer names than its str does.
static Dim parse_srepr(Export *x, const char *text) {
    static const char *const names[][2] = {
        {"StrictGreaterThan(", "Gt("}, {"StrictLessThan(", "Lt("}, {"GreaterThan(", "Ge("},
        {"LessThan(", "Le("},          {"Equality(", "Eq("},       {"Unequality(", "Ne("}};
    if (!strstr(text, "Than(") && !strstr(text, "quality("))
        return dim_parse(x->ctx, text, strlen(text));
    Buf out = {.arena = x->arena};
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(names) && !text_starts(text, names[i][0]))
            i++;
        if (i == COUNT_OF(names)) {
            buf_putc(&out, *text++);
        } else {
            buf_puts(&out, names[i][1]);
            text += strlen(names[i][0]);
        }
    }
    return dim_parse(x->ctx, out.data, out.size);
}

static Dim read_dim(Export *x, const cJSON *item) {
    const cJSON *chosen = export_case(x, item);
    if (!text_is(chosen->string, "as_expr"))
        return text_is(chosen->string, "as_int") ? dim_from_int(export_int(x, chosen))
                                                 : DIM_UNKNOWN;
    Str text = export_string(x, export_member(chosen, "expr_str"));
    Dim dim = parse_srepr(x, text);
    const cJSON *hint = export_member(chosen, "hint");
    hint = cJSON_IsObject(hint) ? export_member(hint, "as_int") : hint;
    Symbol *symbol = dim_as_symbol(x->ctx, dim);
    if (symbol && cJSON_IsNumber(hint)) {
        symbol->has_hint = true;
        symbol->hint = export_int(x, hint);
    }
    return dim;
}

static uint32_t read_dims(Export *x, const cJSON *list, Dim *dims) {
    uint32_t count = 0;
    if (!cJSON_IsArray(list))
        export_fail(x, "bad-export", "a tensor needs lists of sizes and strides");
    FOR_ITEMS(item, x, list) {
        if (count == LIMIT_RANK)
            export_fail(x, "bad-type", "a tensor may have %d dimensions", LIMIT_RANK);
        else
            dims[count++] = read_dim(x, item);
    }
    return count;
}

static const Type *read_tensor_type(Export *x, const cJSON *meta) {
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
    const cJSON *offset = export_member(meta, "storage_offset");
    const char *layout = READ_CODE(x, export_member(meta, "layout"), layout_names, "layout");
    Type type = {.kind = TYPE_TENSOR, .sizes = sizes};
    type.dtype = read_dtype(x, export_member(meta, "dtype"));
    type.rank = read_dims(x, export_member(meta, "sizes"), sizes);
    if (read_dims(x, export_member(meta, "strides"), strides) == type.rank || !type.rank)
        type.strides = strides;
    type.offset = cJSON_IsNumber(offset) ? export_int(x, offset) : read_dim(x, offset);
    type.device = read_device(x, export_member(meta, "device"));
    type.special = text_is(layout, "strided") ? NULL : intern(x->ctx, layout);
    return type_intern(x->ctx, &type);
}

void read_type_tables(ExportGraph *s, const cJSON *graph) {
    static const struct {
        const char *name;
        TypeKind kind;
    } tables[] = {{"tensor_values", TYPE_TENSOR},
                  {"sym_int_values", TYPE_INT},
                  {"sym_float_values", TYPE_FLOAT},
                  {"sym_bool_values", TYPE_BOOL},
                  {"custom_obj_values", TYPE_OPAQUE}};
    Export *x = s->x;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const cJSON *table = export_member(graph, tables[i].name);
        FOR_ITEMS(entry, x, cJSON_IsObject(table) ? table : NULL) {
            x->subject = entry->string;
            Type object = {.kind = tables[i].kind};
            if (object.kind == TYPE_OPAQUE)
                object.label = export_string(x, export_member(entry, "class_fqn"));
            const Type *type = object.kind == TYPE_TENSOR ? read_tensor_type(x, entry)
                               : object.kind == TYPE_OPAQUE
                                   ? type_intern(x->ctx, &object)
                                   : type_scalar(x->ctx, object.kind, read_dim(x, entry));
            map_put(x->arena, &s->type_index, MAP_KEY(intern(x->ctx, entry->string)),
                    s->types.count);
            VEC_PUSH(x->arena, s->types, type);
        }
    }
}

const Type *type_of_name(const ExportGraph *s, Str name) {
    uint32_t index = map_get(&s->type_index, MAP_KEY(name));
    return index == MAP_NONE ? NULL : s->types.items[index];
}

Str argument_name(Export *x, const cJSON *chosen) {
    const cJSON *name = export_member(chosen, "name");
    name = name ? name : export_member(chosen, "as_name");
    return cJSON_IsString(name) && !export_member(chosen, "graph") ? export_string(x, name) : NULL;
}

static Value node_named(ExportGraph *s, Str name) {
    NodeId id = map_get(&s->nodes, MAP_KEY(name));
    if (id == MAP_NONE)
        export_fail(s->x, "undefined-name", "`%s` is used before it is defined", name);
    return id == MAP_NONE ? NONE_VALUE : NODE_VALUE(id);
}

static Value text_value(Export *x, ValueKind kind, const char *text) {
    return (Value){.kind = (uint8_t)kind, .text = intern(x->ctx, text)};
}

// `form` is the union's case. A list's items have its form, without the plural.
static Value read_form(ExportGraph *s, const char *form, const cJSON *item, uint32_t depth) {
    Export *x = s->x;
    Str name = argument_name(x, item);
    if (depth >= LIMIT_NESTING)
        export_fail(x, "too-deep", "arguments are nested more than %d deep", LIMIT_NESTING);
    if (x->failed || text_is(form, "as_none"))
        return NONE_VALUE;
    if (text_is(form, "as_string_to_argument")) {
        Value pairs = EMPTY_LIST;
        FOR_ITEMS(entry, x, cJSON_IsObject(item) ? item : NULL) {
            value_push(x->ctx, &pairs, string_value(x->ctx, entry->string));
            value_push(x->ctx, &pairs, read_argument(s, entry, depth + 1));
        }
        return ITEMS_VALUE(VALUE_DICT, pairs.items, pairs.count / 2);
    }
    if (name)
        return node_named(s, name);
    if (cJSON_IsArray(item)) {
        Value list = EMPTY_LIST;
        FOR_ITEMS(entry, x, item) {
            value_push(x->ctx, &list, read_form(s, form, entry, depth + 1));
        }
        return list;
    }
    if (text_starts(form, "as_sym_") || text_starts(form, "as_optional_"))
        return read_argument(s, item, depth + 1);
    if (text_starts(form, "as_int"))
        return export_integer(x, item);
    if (text_starts(form, "as_bool"))
        return BOOL_VALUE(export_int(x, item));
    if (text_starts(form, "as_float"))
        return FLOAT_VALUE(export_float(x, item));
    if (text_starts(form, "as_string"))
        return text_value(x, VALUE_STRING, export_string(x, item));
    if (text_is(form, "as_scalar_type"))
        return (Value){.kind = VALUE_DTYPE, .dtype = read_dtype(x, item)};
    if (text_is(form, "as_layout"))
        return text_value(x, VALUE_ENUM, READ_CODE(x, item, layout_names, "layout"));
    if (text_is(form, "as_memory_format"))
        return text_value(x, VALUE_ENUM, READ_CODE(x, item, format_names, "memory format"));
    if (text_is(form, "as_device"))
        return text_value(x, VALUE_DEVICE, read_device(x, item));
    if (text_is(form, "as_operator"))
        return (Value){.kind = VALUE_OP, .op = op_spelled(x->ctx, read_name(x, item))};
    if (text_is(form, "as_graph"))
        return NODE_VALUE(add_subgraph(s, item));
    if (text_is(form, "as_complex")) {
        Value parts = EMPTY_LIST;
        value_push(x->ctx, &parts, FLOAT_VALUE(export_float(x, export_member(item, "real"))));
        value_push(x->ctx, &parts, FLOAT_VALUE(export_float(x, export_member(item, "imag"))));
        return ITEMS_VALUE(VALUE_COMPLEX, parts.items, 2);
    }
    export_fail(x, "bad-export", "cannot read an argument of the form %s", form);
    return NONE_VALUE;
}

Value read_argument(ExportGraph *s, const cJSON *argument, uint32_t depth) {
    const cJSON *chosen = export_case(s->x, argument);
    return read_form(s, chosen->string, chosen, depth);
}
