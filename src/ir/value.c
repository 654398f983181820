#include "ir/value.h"

#include "support/hash.h"

#include <math.h>

Value string_value(Context *ctx, const char *text) {
    return text ? (Value){.kind = VALUE_STRING, .text = intern(ctx, text)} : NONE_VALUE;
}

Value dim_value(Dim d) {
    return dim_is_constant(d) ? INT_VALUE(d) : (Value){.kind = VALUE_SYMBOLIC, .dim = d};
}

// Makes room for one more entry of `width` items. A growable value's capacity is its count rounded
// up to a power of two. Outgrown arrays stay valid, since copies of the value may point at them.
static Value *append(Context *ctx, Value *container, uint32_t width) {
    uint32_t count = container->count;
    if (!container->growable || (count & (count - 1)) == 0) {
        size_t capacity = 1;
        while (capacity <= count)
            capacity *= 2;
        Value *items = NEW_RAW(ctx->arena, Value, capacity * width);
        if (count)
            memcpy(items, container->items, (size_t)count * width * sizeof *items);
        container->items = items;
        container->growable = true;
    }
    return (Value *)container->items + (size_t)width * container->count++;
}

void value_push(Context *ctx, Value *list, Value item) {
    *append(ctx, list, 1) = item;
}

void dict_put(Context *ctx, Value *dict, const char *key, Value item) {
    const Value *old = dict_get(dict, key);
    if (old) {
        // The items may be shared, as an interned call's are.
        Value *items = NEW_COPY(ctx->arena, Value, dict->items, value_width(dict));
        items[old - dict->items] = item;
        *dict = ITEMS_VALUE(VALUE_DICT, items, dict->count);
        return;
    }
    Value name = string_value(ctx, key);
    Value *pair = append(ctx, dict, 2);
    pair[0] = name;
    pair[1] = item;
}

const Value *dict_get(const Value *dict, const char *key) {
    if (!dict || dict->kind != VALUE_DICT || !key)
        return NULL;
    for (const Value *pair = dict->items; pair && pair < dict->items + value_width(dict); pair += 2)
        if (pair->kind == VALUE_STRING && pair->text[0] == key[0] && text_is(pair->text, key))
            return pair + 1;
    return NULL;
}

const Value *value_at(const Value *sequence, uint32_t index) {
    return value_is_sequence(sequence) && index < sequence->count ? &sequence->items[index] : NULL;
}

int64_t value_int(const Value *v, int64_t fallback) {
    return v && (v->kind == VALUE_INT || v->kind == VALUE_BOOL) ? v->integer : fallback;
}

double value_number(const Value *v, double fallback) {
    if (v && (v->kind == VALUE_INT || v->kind == VALUE_BOOL))
        return (double)v->integer;
    return v && v->kind == VALUE_FLOAT ? v->number : fallback;
}

Str value_text(const Value *v) {
    return v && v->kind == VALUE_STRING ? v->text : NULL;
}

// What tells a value from others of its kind, apart from its items.
static uint64_t payload(const Value *v) {
    switch ((ValueKind)v->kind) {
    case VALUE_NONE:
    case VALUE_ELLIPSIS:
        return 0;
    case VALUE_FLOAT:
        return isnan(v->number) ? UINT64_MAX - !signbit(v->number) : (uint64_t)v->integer;
    case VALUE_BOOL:
    case VALUE_INT:
    case VALUE_SYMBOLIC:
        return (uint64_t)v->integer;
    case VALUE_NODE:
    case VALUE_OPERAND:
        return v->node;
    case VALUE_STRING:
    case VALUE_DEVICE:
    case VALUE_ENUM:
    case VALUE_OPAQUE:
        return (uintptr_t)v->text;
    case VALUE_DTYPE:
        return (uintptr_t)v->dtype;
    case VALUE_OP:
        return (uintptr_t)v->op;
    default:
        return v->count;
    }
}

bool value_equal(const Value *a, const Value *b) {
    if (!a || !b)
        return a == b;
    if (a->kind != b->kind || payload(a) != payload(b))
        return false;
    for (uint32_t i = 0, width = value_width(a); i < width; i++)
        if (!value_equal(&a->items[i], &b->items[i]))
            return false;
    return true;
}

uint64_t value_hash(uint64_t seed, const Value *v) {
    uint64_t hash = hash_mix(hash_mix(seed, v->kind + 1), payload(v));
    for (uint32_t i = 0, width = value_width(v); i < width; i++)
        hash = value_hash(hash, &v->items[i]);
    return hash;
}

Value value_copy(Arena *arena, const Value *v) {
    uint32_t width = value_width(v);
    if (v->kind < VALUE_LIST)
        return *v;
    Value *items = NEW_RAW(arena, Value, width);
    for (uint32_t i = 0; i < width; i++)
        items[i] = value_copy(arena, &v->items[i]);
    return ITEMS_VALUE(v->kind, items, v->count);
}
