// Scalars and arguments.
#include "read/json/reader.h"

#include "ir/words.h"
#include "read/names.h"
#include "support/limits.h"
#include "support/units.h"

#include <inttypes.h>
#include <math.h>

static bool wrong(JsonReader *r, const cJSON *member, const char *expected) {
    if (member->string)
        return cursor_fail(r->c, "bad-member", "\"%s\" must be %s", member->string, expected);
    return cursor_fail(r->c, "bad-member", "an item here must be %s", expected);
}

Str json_text(JsonReader *r, const cJSON *member) {
    if (member && (cJSON_IsString(member) || wrong(r, member, "a string")))
        return intern(r->ctx, member->valuestring);
    return NULL;
}

static bool is_exact_integer(const cJSON *json) {
    return cJSON_IsNumber(json) && fabs(json->valuedouble) < 0x1p53 &&
           json->valuedouble == (double)(int64_t)json->valuedouble;
}

int64_t json_integer(JsonReader *r, const cJSON *member, int64_t least, int64_t most,
                     int64_t fallback) {
    if (!member)
        return fallback;
    int64_t value = is_exact_integer(member) ? (int64_t)member->valuedouble : 0;
    bool valid = is_exact_integer(member) ||
                 (cJSON_IsString(member) &&
                  parse_int(member->valuestring, strlen(member->valuestring), &value));
    if (valid && value >= least && value <= most)
        return value;
    wrong(r, member,
          arena_printf(r->arena, "an integer from %" PRId64 " to %" PRId64, least, most));
    return fallback;
}

bool json_flag(JsonReader *r, const cJSON *member) {
    return member && (cJSON_IsBool(member) || wrong(r, member, "true or false")) &&
           cJSON_IsTrue(member);
}

int json_word(JsonReader *r, const cJSON *member, const char *const *words) {
    int index = member ? word_index(words, cJSON_GetStringValue(member)) : 0;
    if (index >= 0)
        return index;
    Buf choices = {.arena = r->arena};
    for (; *words; words++)
        if (**words)
            buf_printf(&choices, "%s\"%s\"", choices.size ? ", " : "one of ", *words);
    wrong(r, member, buf_text(&choices));
    return 0;
}

uint32_t json_word_set(JsonReader *r, const cJSON *member, const char *const *words) {
    uint32_t bits = 0;
    for (const cJSON *item = json_items(r, member); item && !r->c->failed; item = item->next)
        bits |= 1U << json_word(r, item, words);
    return bits;
}

const cJSON *json_items(JsonReader *r, const cJSON *member) {
    return member && (cJSON_IsArray(member) || wrong(r, member, "an array")) ? member->child : NULL;
}

bool json_is_object(JsonReader *r, const cJSON *element, const char *what) {
    return element && (cJSON_IsObject(element) ||
                       cursor_fail(r->c, "bad-member", "%s must be an object", what));
}

uint32_t json_count(const cJSON *first) {
    uint32_t count = 0;
    for (; first; first = first->next)
        count++;
    return count;
}

Dim json_dim(JsonReader *r, const cJSON *member) {
    if (!member || is_exact_integer(member))
        return member ? (Dim)member->valuedouble : DIM_UNKNOWN;
    const char *text = cJSON_GetStringValue(member);
    Dim d = text ? dim_parse(r->ctx, text, strlen(text)) : DIM_UNKNOWN;
    if (d == DIM_UNKNOWN && !text_is(text, "?"))
        wrong(r, member, "an integer or a symbolic size within the limits");
    return d;
}

static Value *new_values(JsonReader *r, size_t count) {
    if (!r->graph || count > r->values_left)
        return NEW_RAW(r->arena, Value, count);
    r->values_left -= count;
    return r->values + r->values_left;
}

static Value argument(JsonReader *r, const cJSON *json, uint32_t depth);

static Value sequence(JsonReader *r, ValueKind kind, const cJSON *first, uint32_t depth) {
    uint32_t count = json_count(first);
    Value *items = new_values(r, count);
    for (uint32_t i = 0; i < count; i++, first = first->next)
        items[i] = argument(r, first, depth + 1);
    return ITEMS_VALUE(kind, items, kind == VALUE_DICT ? count / 2 : count);
}

static Value reference(JsonReader *r, const char *name) {
    NodeId id = json_find_node(r, intern(r->ctx, name));
    if (id != NO_NODE)
        return NODE_VALUE(id);
    cursor_fail(r->c, "use-before-definition", "'%s' is used before it is defined", name);
    return NONE_VALUE;
}

// {"float":"0.5"} and the other arguments that are spelt in a string.
static bool spelt(JsonReader *r, const char *form, const char *text, Value *v) {
    size_t length = strlen(text);
    if (text_is(form, "float")) {
        v->kind = VALUE_FLOAT;
        return parse_float(text, length, &v->number);
    }
    if (text_is(form, "int")) {
        v->kind = VALUE_INT;
        return parse_int(text, length, &v->integer) || unsigned_from_text(r->ctx, text, length, v);
    }
    if (text_is(form, "dtype")) {
        *v = (Value){.kind = VALUE_DTYPE, .dtype = dtype_find(text, length)};
        return v->dtype != NULL;
    }
    if (text_is(form, "sym")) {
        *v = dim_value(dim_parse(r->ctx, text, length));
        return v->dim != DIM_UNKNOWN || text_is(text, "?");
    }
    if (text_is(form, "op")) {
        *v = (Value){.kind = VALUE_OP, .op = op_get(r->ctx, text)};
        return is_dotted_name(text, length);
    }
    static const char *const forms[] = {"str", "opaque", "device", "enum", NULL};
    static const ValueKind kinds[] = {VALUE_STRING, VALUE_OPAQUE, VALUE_DEVICE, VALUE_ENUM};
    int index = word_index(forms, form);
    *v = (Value){.kind = kinds[index < 0 ? 0 : index], .text = intern(r->ctx, text)};
    return index == 0 || index == 1 || (index > 1 && is_dotted_name(text, length));
}

// {"tuple":[1,2]} and the other arguments that have items.
static bool composite(JsonReader *r, const cJSON *member, uint32_t depth, Value *v) {
    static const char *const forms[] = {"tuple", "dict", "slice", "complex", NULL};
    static const ValueKind kinds[] = {VALUE_TUPLE, VALUE_DICT, VALUE_SLICE, VALUE_COMPLEX};
    int index = word_index(forms, member->string);
    if (index < 0)
        return false;
    *v = sequence(r, kinds[index], member->child, depth);
    if (v->kind == VALUE_COMPLEX)
        return v->count == 2 && v->items[0].kind == VALUE_FLOAT && v->items[1].kind == VALUE_FLOAT;
    return v->kind == VALUE_DICT ? json_count(member->child) % 2 == 0
                                 : v->kind == VALUE_TUPLE || v->count == 3;
}

static Value argument(JsonReader *r, const cJSON *json, uint32_t depth) {
    if (depth > LIMIT_NESTING)
        cursor_fail(r->c, "too-deep", "arguments are nested more than %d deep", LIMIT_NESTING);
    if (r->c->failed)
        return NONE_VALUE;
    switch (json->type & 0xFF) {
    case cJSON_String:
        return json->valuestring[0] == '%' ? reference(r, json->valuestring + 1)
                                           : string_value(r->ctx, json->valuestring);
    case cJSON_Number:
        if (!is_exact_integer(json))
            cursor_fail(r->c, "bad-argument",
                        "a bare number must be an integer below 2^53: write {\"float\":\"0.5\"} or "
                        "{\"int\":\"9223372036854775807\"}");
        return r->c->failed ? NONE_VALUE : INT_VALUE((int64_t)json->valuedouble);
    case cJSON_Array:
        return sequence(r, VALUE_LIST, json->child, depth);
    case cJSON_Object:
        break;
    default:
        return cJSON_IsNull(json) ? NONE_VALUE : BOOL_VALUE(cJSON_IsTrue(json));
    }
    const cJSON *member = json->child;
    Value v = {.kind = VALUE_ELLIPSIS};
    if (member && !member->next &&
        (cJSON_IsString(member)  ? spelt(r, member->string, member->valuestring, &v)
         : cJSON_IsArray(member) ? composite(r, member, depth, &v)
                                 : text_is(member->string, "ellipsis")))
        return v;
    cursor_fail(r->c, "bad-argument", "the argument {\"%s\": ...} is not one that the format has",
                member ? member->string : "");
    return NONE_VALUE;
}

Value json_arguments(JsonReader *r, const cJSON *array) {
    return sequence(r, VALUE_LIST, json_items(r, array), 0);
}

typedef Value (*Convert)(JsonReader *, const cJSON *, uint32_t depth);

static Value members(JsonReader *r, const cJSON *first, Convert convert, uint32_t depth) {
    uint32_t count = json_count(first);
    Value *pairs = new_values(r, 2 * (size_t)count);
    for (Value *pair = pairs; first; first = first->next, pair += 2) {
        pair[0] = string_value(r->ctx, first->string);
        pair[1] = convert(r, first, depth + 1);
    }
    return ITEMS_VALUE(VALUE_DICT, pairs, count);
}

Value json_keywords(JsonReader *r, const cJSON *object) {
    if (!object || !(cJSON_IsObject(object) || wrong(r, object, "an object")))
        return EMPTY_DICT;
    return members(r, object->child, argument, 0);
}

Value json_plain(JsonReader *r, const cJSON *json, uint32_t depth) {
    if (depth > LIMIT_NESTING)
        cursor_fail(r->c, "too-deep", "a member is nested more than %d deep", LIMIT_NESTING);
    if (!json || r->c->failed)
        return NONE_VALUE;
    if (cJSON_IsObject(json))
        return text_is(json->string, "kwargs") ? json_keywords(r, json)
                                               : members(r, json->child, json_plain, depth);
    if (cJSON_IsString(json))
        return string_value(r->ctx, json->valuestring);
    if (cJSON_IsNumber(json) && !is_exact_integer(json))
        return FLOAT_VALUE(json->valuedouble);
    if (!cJSON_IsArray(json))
        return argument(r, json, depth);
    Value list = EMPTY_LIST;
    for (const cJSON *item = json->child; item; item = item->next)
        value_push(r->ctx, &list, json_plain(r, item, depth + 1));
    return list;
}
