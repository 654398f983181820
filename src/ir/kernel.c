#include "ir/kernel.h"

#include "support/hash.h"

#include <stdlib.h>

static void spell_text(Buf *out, const char *text) {
    buf_printf(out, "%zu:%s", text ? strlen(text) : 0, text ? text : "");
}

static int compare_keys(const void *a, const void *b) {
    const Value *x = a, *y = b;
    if (x->kind != VALUE_STRING || y->kind != VALUE_STRING)
        return (y->kind == VALUE_STRING) - (x->kind == VALUE_STRING);
    return strcmp(x->text, y->text);
}

// An unambiguous text for a value, the same in every process. Keys are sorted. TTIR is left out: it
// follows from the rest, and names the source's path.
static void spell(Buf *out, const Context *ctx, const Value *v) {
    buf_printf(out, " %c", 'a' + v->kind);
    switch ((ValueKind)v->kind) {
    case VALUE_BOOL:
    case VALUE_INT:
        buf_int(out, v->integer);
        break;
    case VALUE_FLOAT:
        buf_float(out, v->number);
        break;
    case VALUE_SYMBOLIC:
        dim_print_canonical(out, ctx, v->dim);
        break;
    case VALUE_STRING:
    case VALUE_DEVICE:
    case VALUE_ENUM:
    case VALUE_OPAQUE:
        spell_text(out, v->text);
        break;
    case VALUE_DTYPE:
    case VALUE_OP:
        spell_text(out, v->kind == VALUE_OP ? v->op->name : v->dtype->name);
        break;
    case VALUE_DICT: {
        Value *pairs = NEW_COPY(out->arena, Value, v->items, value_width(v));
        qsort(pairs, v->count, 2 * sizeof *pairs, compare_keys);
        for (uint32_t i = 0; i < value_width(v); i++)
            if (!text_is(value_text(&pairs[i & ~1U]), "ttir"))
                spell(out, ctx, &pairs[i]);
        break;
    }
    default:
        for (uint32_t i = 0; i < value_width(v); i++)
            spell(out, ctx, &v->items[i]);
    }
    buf_putc(out, ';');
}

Str kernel_key(Context *ctx, const Kernel *kernel) {
    Buf text = {.arena = arena_new(ctx->arena)};
    spell_text(&text, kernel->name);
    spell_text(&text, kernel->source);
    spell(&text, ctx, &kernel->params);
    spell(&text, ctx, &kernel->constants);
    spell(&text, ctx, &kernel->configs);
    char key[DIGEST_TEXT_SIZE];
    digest_text(digest_bytes(text.data, text.size), key);
    arena_free(text.arena);
    return intern(ctx, key);
}
