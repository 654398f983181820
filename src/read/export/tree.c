// cJSON holds numbers as doubles and knows no Infinity, so both are disguised before parsing. Each
// disguise is as long as what it replaces, which keeps the places of errors.
#include "read/export/tree.h"

#include "read/bounds.h"
#include "read/json/cursor.h"
#include "read/names.h"
#include "support/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXACT_DIGITS = 15 };

void export_fail(Export *x, const char *code, const char *format, ...) {
    if (x->failed)
        return;
    x->failed = true;
    Buf text = {.arena = x->arena};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    // The tree has no places, so point at where the text first names the subject.
    const char *quoted = arena_printf(x->arena, "\"%s\"", x->subject ? x->subject : "");
    const char *at = x->subject ? strstr(x->text.data, quoted) : NULL;
    Place place = at ? place_at(x->module->path, x->text.data, (size_t)(at - x->text.data))
                     : (Place){.file = x->module->path};
    diag_bad_input(&x->ctx->diags, place, code, "exported program: %s%s%s", buf_text(&text),
                   x->subject ? ", in " : "", x->subject ? quoted : "");
}

// A long integer becomes a string that holds its offset in the text.
static void disguise_word(char *word, size_t length, size_t offset) {
    char disguise[EXACT_DIGITS + 8] = "";
    size_t sign = *word == '-';
    if (length > EXACT_DIGITS && strspn(word + sign, "0123456789") == length - sign)
        snprintf(disguise, sizeof disguise, "\"@%zx\"", offset);
    else if (length - sign == 8 && text_starts(word + sign, "Infinity"))
        snprintf(disguise, sizeof disguise, "%s1e999", sign ? "-" : "");
    else if (length == 3 && text_starts(word, "NaN"))
        snprintf(disguise, sizeof disguise, "\"N\"");
    if (*disguise) {
        memset(word, ' ', length);
        memcpy(word, disguise, strnlen(disguise, length));
    }
}

// Returns about how many values the text holds.
static size_t disguise_numbers(char *text) {
    size_t values = 0;
    for (char *at = text; *at;) {
        if (*at == '"') {
            for (at++; *at && *at != '"'; at++)
                at += *at == '\\' && at[1];
            at += *at != 0;
            continue;
        }
        values += *at == ',' || *at == '[' || *at == '{';
        size_t length = 0;
        while (char_is_name(at[length]) || (at[length] && strchr("+-.", at[length])))
            length++;
        disguise_word(at, length, (size_t)(at - text));
        at += length ? length : 1;
    }
    return values;
}

const cJSON *export_parse(Export *x) {
    char *text = NEW_COPY(x->arena, char, x->text.data, x->text.size + 1);
    if (disguise_numbers(text) > MOST_JSON_VALUES) {
        export_fail(x, "input-too-large", "its JSON may have %d values", MOST_JSON_VALUES);
        return NULL;
    }
    JsonCursor *c = cursor_new(x->ctx, x->arena, x->module->path, (Bytes){text, x->text.size});
    c->malformed_code = "syntax";
    const cJSON *tree = cursor_value(c);
    cursor_expect_end(c);
    x->failed = c->failed;
    return x->failed ? NULL : tree;
}

static const char *name_of(const cJSON *item) {
    return item && item->string ? item->string : "a missing or unnamed member";
}

// The digits behind a disguise; else NULL.
static const char *disguised(const Export *x, const cJSON *item, size_t *length) {
    if (!cJSON_IsString(item) || item->valuestring[0] != '@')
        return NULL;
    size_t offset = strtoul(item->valuestring + 1, NULL, 16);
    if (offset >= x->text.size)
        return NULL;
    *length = strspn(x->text.data + offset, "-0123456789");
    return x->text.data + offset;
}

int64_t export_int(Export *x, const cJSON *item) {
    size_t length;
    int64_t value;
    const char *digits = disguised(x, item, &length);
    if (digits && parse_int(digits, length, &value))
        return value;
    if (cJSON_IsNumber(item) && fabs(item->valuedouble) < 1e15 &&
        item->valuedouble == floor(item->valuedouble))
        return (int64_t)item->valuedouble;
    if (cJSON_IsBool(item))
        return cJSON_IsTrue(item);
    export_fail(x, "bad-export", "expected a 64-bit integer for %s", name_of(item));
    return 0;
}

Value export_integer(Export *x, const cJSON *item) {
    size_t length;
    Value value;
    const char *digits = disguised(x, item, &length);
    return digits && unsigned_from_text(x->ctx, digits, length, &value)
               ? value
               : INT_VALUE(export_int(x, item));
}

double export_float(Export *x, const cJSON *item) {
    size_t length;
    double value;
    const char *digits = disguised(x, item, &length), *text = cJSON_GetStringValue(item);
    if (digits && parse_float(digits, length, &value))
        return value;
    if (text_is(text, "Infinity") || text_is(text, "-Infinity"))
        return *text == '-' ? -INFINITY : INFINITY;
    if (text_is(text, "N") || text_is(text, "NaN"))
        return NAN;
    if (cJSON_IsNumber(item))
        return item->valuedouble;
    export_fail(x, "bad-export", "expected a number for %s", name_of(item));
    return 0;
}

Str export_string(Export *x, const cJSON *item) {
    if (!cJSON_IsString(item))
        export_fail(x, "bad-export", "expected a string for %s", name_of(item));
    return intern(x->ctx, cJSON_IsString(item) ? item->valuestring : "");
}

const cJSON *export_case(Export *x, const cJSON *item) {
    static const cJSON nothing = {.type = cJSON_NULL, .string = "as_none"};
    // Older versions write every case, with null for the others.
    for (const cJSON *member = cJSON_IsObject(item) ? item->child : NULL; member;
         member = member->next)
        if (!cJSON_IsNull(member) && !text_is(member->string, "$type"))
            return member;
    export_fail(x, "bad-export", "expected an object with one member for %s", name_of(item));
    return &nothing;
}
