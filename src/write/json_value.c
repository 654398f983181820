#include "write/json_value.h"

#include <math.h>

void json_write_text(Buf *out, const char *text) {
    buf_json_string(out, text, strlen(text));
}

static bool fits_double(int64_t value) {
    return value > -((int64_t)1 << 53) && value < (int64_t)1 << 53;
}

// The spelling of a size holds no character that needs escaping.
void json_write_dim(Buf *out, const Context *ctx, Dim d) {
    if (fits_double(d)) {
        buf_int(out, d);
        return;
    }
    buf_putc(out, '"');
    dim_print(out, ctx, d);
    buf_putc(out, '"');
}

// Whether it spells an integer from 2**63 to 2**64 - 1: see unsigned_from_text.
static bool is_unsigned(Str text) {
    size_t length = strspn(text, "0123456789");
    if (text[length] || *text == '0')
        return false;
    return length == 19 ? strcmp(text, "9223372036854775807") > 0
                        : length == 20 && strcmp(text, "18446744073709551615") <= 0;
}

static void write_spelt(Buf *out, const char *form, const char *text) {
    buf_puts(out, "{\"");
    buf_puts(out, form);
    buf_puts(out, "\":");
    json_write_text(out, text);
    buf_putc(out, '}');
}

static void write_items(Buf *out, const Context *ctx, const Value *v) {
    static const char *const openings[] = {
        [VALUE_LIST] = "[",
        [VALUE_TUPLE] = "{\"tuple\":[",
        [VALUE_SLICE] = "{\"slice\":[",
        [VALUE_COMPLEX] = "{\"complex\":[",
        [VALUE_DICT] = "{\"dict\":[",
    };
    buf_puts(out, openings[v->kind]);
    for (uint32_t i = 0, width = value_width(v); i < width; i++) {
        if (i)
            buf_putc(out, ',');
        json_write_argument(out, ctx, &v->items[i]);
    }
    buf_add(out, "]}", v->kind == VALUE_LIST ? 1 : 2);
}

void json_write_argument(Buf *out, const Context *ctx, const Value *v) {
    switch ((ValueKind)v->kind) {
    case VALUE_OPERAND:
        buf_add(out, (const char[]){'"', '%', JSON_OPERAND, '"'}, 4);
        break;
    case VALUE_NONE:
    case VALUE_NODE:
        buf_puts(out, "null");
        break;
    case VALUE_BOOL:
        buf_puts(out, v->integer ? "true" : "false");
        break;
    case VALUE_INT:
        if (!fits_double(v->integer))
            buf_puts(out, "{\"int\":\"");
        buf_int(out, v->integer);
        if (!fits_double(v->integer))
            buf_puts(out, "\"}");
        break;
    case VALUE_FLOAT:
        buf_puts(out, "{\"float\":\"");
        buf_float(out, v->number);
        buf_puts(out, "\"}");
        break;
    case VALUE_SYMBOLIC:
        buf_puts(out, "{\"sym\":\"");
        dim_print(out, ctx, v->dim);
        buf_puts(out, "\"}");
        break;
    case VALUE_STRING:
        if (v->text[0] == '%')
            write_spelt(out, "str", v->text);
        else
            json_write_text(out, v->text);
        break;
    case VALUE_DTYPE:
        write_spelt(out, "dtype", v->dtype->name);
        break;
    case VALUE_OP:
        write_spelt(out, "op", v->op->name);
        break;
    case VALUE_DEVICE:
    case VALUE_ENUM:
        write_spelt(out, v->kind == VALUE_ENUM ? "enum" : "device", v->text);
        break;
    case VALUE_OPAQUE:
        write_spelt(out, is_unsigned(v->text) ? "int" : "opaque", v->text);
        break;
    case VALUE_ELLIPSIS:
        buf_puts(out, "{\"ellipsis\":null}");
        break;
    default:
        write_items(out, ctx, v);
    }
}

static void write_key(Buf *out, const Value *key) {
    json_write_text(out, key->kind == VALUE_STRING ? key->text : "");
    buf_putc(out, ':');
}

void json_write_keywords(Buf *out, const Context *ctx, const Value *dict) {
    buf_putc(out, '{');
    for (uint32_t i = 0; dict->kind == VALUE_DICT && i < dict->count; i++) {
        if (i)
            buf_putc(out, ',');
        write_key(out, &dict->items[2 * i]);
        json_write_argument(out, ctx, &dict->items[2 * i + 1]);
    }
    buf_putc(out, '}');
}

static bool is_flat(const Value *v) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (value_width(&v->items[i]))
            return false;
    return true;
}

// `depth` is negative on one line. When indenting, a flat item of a list keeps to one line too.
static void write_plain(Buf *out, const Context *ctx, const Value *v, int depth) {
    bool is_dict = v->kind == VALUE_DICT;
    if (v->kind == VALUE_INT) {
        buf_int(out, v->integer);
    } else if (v->kind == VALUE_FLOAT && isfinite(v->number)) {
        buf_float(out, v->number);
    } else if (v->kind == VALUE_FLOAT) {
        buf_puts(out, "null");
    } else if (v->kind == VALUE_STRING) {
        json_write_text(out, v->text);
    } else if (v->kind < VALUE_LIST) {
        json_write_argument(out, ctx, v->kind == VALUE_OPERAND ? &NONE_VALUE : v);
    } else {
        buf_putc(out, is_dict ? '{' : '[');
        for (uint32_t i = 0; i < v->count; i++) {
            const Value *item = &v->items[is_dict ? 2 * i + 1 : i];
            if (i)
                buf_putc(out, ',');
            if (depth >= 0)
                buf_printf(out, "\n%*s", 2 * depth + 2, "");
            if (is_dict)
                write_key(out, item - 1);
            if (is_dict && depth >= 0)
                buf_putc(out, ' ');
            // A kernel config's arguments keep their exact encoding.
            if (is_dict && item->kind == VALUE_DICT && text_is(value_text(item - 1), "kwargs"))
                json_write_keywords(out, ctx, item);
            else
                write_plain(out, ctx, item,
                            depth < 0 || (!is_dict && is_flat(item)) ? -1 : depth + 1);
        }
        if (depth >= 0 && v->count)
            buf_printf(out, "\n%*s", 2 * depth, "");
        buf_putc(out, is_dict ? '}' : ']');
    }
}

void json_write_plain(Buf *out, const Context *ctx, const Value *value, bool indent) {
    write_plain(out, ctx, value, indent ? 0 : -1);
}
