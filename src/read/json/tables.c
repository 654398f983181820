// The tables that nodes refer to.
#include "read/json/reader.h"

#include "ir/words.h"
#include "support/limits.h"

const char *const table_words[] = {"symbols", "ops",     "types", "sources",
                                   "modules", "kernels", NULL};

enum { MOST_TUPLE_WEIGHT = 1 << 16 };

static const cJSON *get(const cJSON *object, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

static Str required_text(JsonReader *r, const cJSON *object, const char *name) {
    if (!get(object, name))
        cursor_fail(r->c, "missing-member", "this entry needs \"%s\"", name);
    return json_text(r, get(object, name));
}

static const void *read_symbol(JsonReader *r, const cJSON *entry) {
    static const char *const known[] = {"name", "hint", NULL};
    Str name = required_text(r, entry, "name");
    if (!name)
        return NULL;
    Symbol *symbol = symbol_get(r->ctx, name);
    symbol->has_hint |= get(entry, "hint") != NULL;
    symbol->hint = json_integer(r, get(entry, "hint"), -INT64_MAX, INT64_MAX, symbol->hint);
    symbol->extra = cursor_unknown_members(r->c, known);
    return symbol;
}

static const void *read_op(JsonReader *r, const cJSON *entry) {
    static const char *const known[] = {"schema", "tags", NULL};
    Str schema = required_text(r, entry, "schema");
    uint32_t tags = json_word_set(r, get(entry, "tags"), op_tag_words), flags = 0;
    for (uint32_t i = 0; op_tag_words[i]; i++)
        flags |= tags >> i & 1 ? op_tag_flags[i] : 0;
    Op *op = schema ? (Op *)op_declare(r->ctx, schema, flags) : NULL;
    if (op)
        op->extra = cursor_unknown_members(r->c, known);
    else
        cursor_fail(r->c, "bad-schema", "the schema is not like \"demo::f(Tensor x) -> Tensor\"");
    return op;
}

static uint32_t read_dims(JsonReader *r, const cJSON *member, Dim dims[LIMIT_RANK]) {
    uint32_t count = 0;
    for (const cJSON *item = json_items(r, member); item; item = item->next) {
        if (count == LIMIT_RANK)
            return cursor_fail(r->c, "too-large", "a tensor has more than %d dimensions",
                               LIMIT_RANK);
        dims[count++] = json_dim(r, item);
    }
    return count;
}

static void read_tensor(JsonReader *r, const cJSON *entry, Type *type, Dim *sizes, Dim *strides) {
    Str dtype = required_text(r, entry, "dtype");
    type->dtype = dtype ? dtype_named(dtype) : NULL;
    if (!type->dtype)
        cursor_fail(r->c, "bad-type", "unknown dtype '%s'", dtype ? dtype : "");
    if (!get(entry, "sizes"))
        cursor_fail(r->c, "missing-member", "a tensor type needs \"sizes\"");
    type->sizes = sizes;
    type->rank = read_dims(r, get(entry, "sizes"), sizes);
    type->strides = get(entry, "strides") ? strides : NULL;
    if (type->strides && read_dims(r, get(entry, "strides"), strides) != type->rank)
        cursor_fail(r->c, "bad-type", "the type needs as many strides as sizes");
    type->offset = json_dim(r, get(entry, "offset"));
    type->device = json_text(r, get(entry, "device"));
    type->special = json_text(r, get(entry, "special"));
}

// Returns its weight. Each level multiplies it, which bounds the depth too.
static uint32_t read_tuple(JsonReader *r, const cJSON *entry, Type *type) {
    const cJSON *item = json_items(r, get(entry, "items")),
                *key = json_items(r, get(entry, "keys"));
    type->count = json_count(item);
    const Type **items = NEW(r->arena, const Type *, type->count);
    Str *keys = key ? NEW(r->arena, Str, type->count) : NULL;
    if (key && json_count(key) != type->count)
        return cursor_fail(r->c, "bad-type", "the type needs as many keys as items");
    uint64_t weight = 1;
    for (uint32_t i = 0; item && !r->c->failed; i++, item = item->next) {
        items[i] = json_entry(r, TABLE_TYPES, item);
        weight += items[i] ? 2 * r->type_weights.items[json_integer(r, item, 0, UINT32_MAX, 0)] : 0;
        if (key) {
            keys[i] = json_text(r, key);
            key = key->next;
        }
    }
    if (weight > MOST_TUPLE_WEIGHT)
        cursor_fail(r->c, "too-large", "the tuple has too many items, or nests too deeply");
    type->items = items;
    type->keys = keys;
    return (uint32_t)weight;
}

static const void *read_type(JsonReader *r, const cJSON *entry) {
    static const char *const known[] = {"dtype", "sizes", "strides", "offset", "device", "special",
                                        "kind",  "value", "items",   "keys",   "label",  NULL};
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
    const cJSON *kind = get(entry, "kind");
    Type type = {.kind = kind ? (TypeKind)json_word(r, kind, type_kind_words) : TYPE_TENSOR};
    uint32_t weight = 1;
    if (type.kind == TYPE_TENSOR)
        read_tensor(r, entry, &type, sizes, strides);
    else if (type.kind == TYPE_TUPLE)
        weight = read_tuple(r, entry, &type);
    else if (type.kind == TYPE_OPAQUE)
        type.label = json_text(r, get(entry, "label"));
    else if (type_is_scalar(&type))
        type.value = json_dim(r, get(entry, "value"));
    type.extra = cursor_unknown_members(r->c, known);
    VEC_PUSH(r->arena, r->type_weights, weight);
    return r->c->failed ? NULL : type_intern(r->ctx, &type);
}

static const void *read_source(JsonReader *r, const cJSON *entry) {
    static const char *const known[] = {"file", "line", "function", "code", "backward", NULL};
    Source source = {.file = json_text(r, get(entry, "file"))};
    source.line = (uint32_t)json_integer(r, get(entry, "line"), 0, UINT32_MAX, 0);
    source.function = json_text(r, get(entry, "function"));
    source.code = json_text(r, get(entry, "code"));
    source.backward = json_flag(r, get(entry, "backward"));
    source.extra = cursor_unknown_members(r->c, known);
    return source_intern(r->ctx, &source);
}

static Value read_objects(JsonReader *r, const cJSON *member) {
    for (const cJSON *item = json_items(r, member); item; item = item->next)
        json_is_object(r, item, "each of a kernel's params and configs");
    return member ? json_plain(r, member, 0) : EMPTY_LIST;
}

static const void *read_kernel(JsonReader *r, const cJSON *entry) {
    static const char *const known[] = {"key",       "name",    "source",   "params",
                                        "constants", "configs", "compiled", NULL};
    Kernel kernel = {.name = required_text(r, entry, "name")};
    kernel.source = json_text(r, get(entry, "source"));
    kernel.params = read_objects(r, get(entry, "params"));
    kernel.constants = json_keywords(r, get(entry, "constants"));
    kernel.configs = read_objects(r, get(entry, "configs"));
    kernel.compiled = json_plain(r, get(entry, "compiled"), 0);
    kernel.extra = cursor_unknown_members(r->c, known);
    return r->c->failed ? NULL : kernel_intern(r->module, &kernel);
}

void json_read_table(JsonReader *r, TableKind kind) {
    static const void *(*const readers[TABLE_COUNT])(JsonReader *, const cJSON *) = {
        [TABLE_SYMBOLS] = read_symbol, [TABLE_OPS] = read_op,         [TABLE_TYPES] = read_type,
        [TABLE_SOURCES] = read_source, [TABLE_KERNELS] = read_kernel,
    };
    r->table_read[kind] = true;
    for (bool first = true; cursor_item(r->c, &first);) {
        const cJSON *element = cursor_value(r->c);
        const void *entry = NULL;
        if (kind == TABLE_MODULES)
            entry = json_text(r, element);
        else if (json_is_object(r, element, "an entry of this table"))
            entry = readers[kind](r, element);
        VEC_PUSH(r->arena, r->tables[kind], entry);
    }
}

static void read_ahead(JsonReader *r, TableKind kind) {
    JsonCursor *waiting = r->c;
    const Graph *graph = r->graph;
    r->c = cursor_new(r->ctx, r->arena, waiting->path, waiting->text);
    r->graph = NULL;
    Str key;
    for (bool first = true; !r->table_read[kind] && (key = cursor_member(r->c, &first));)
        if (text_is(key, table_words[kind]))
            json_read_table(r, kind);
        else
            cursor_skip(r->c);
    r->table_read[kind] = true;
    waiting->failed = r->c->failed;
    r->c = waiting;
    r->graph = graph;
}

const void *json_entry(JsonReader *r, TableKind kind, const cJSON *member) {
    if (!member || r->c->failed)
        return NULL;
    if (!r->table_read[kind])
        read_ahead(r, kind);
    uint32_t index = (uint32_t)json_integer(r, member, 0, UINT32_MAX, 0);
    if (index >= r->tables[kind].count)
        cursor_fail(r->c, "bad-index", "\"%s\" has no entry %u", table_words[kind], index);
    return r->c->failed ? NULL : r->tables[kind].items[index];
}
