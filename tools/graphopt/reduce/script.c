#include "tools/graphopt/reduce/script.h"

#include "write/fx/fx.h"

// For a symbolic size with no hint. The one that bytes are counted at would not fit in memory.
enum { EXAMPLE_SIZE = 16 };

static const char helper[] =
    "\n\ndef example(dtype, sizes, strides, where):\n"
    "    strides = strides or torch.empty(sizes, device=\"meta\").stride()\n"
    "    span = 0 if 0 in sizes else 1 + sum((n - 1) * step for n, step in zip(sizes, strides))\n"
    "    # Zero is the one index that every tensor has.\n"
    "    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros\n"
    "    return make(span).to(where, dtype).as_strided(sizes, strides)\n\n\n"
    "if __name__ == \"__main__\":\n"
    "    inputs = [\n";

static void write_dims(Buf *out, const Context *ctx, uint32_t count, const Dim *dims) {
    buf_putc(out, '[');
    for (uint32_t d = 0; dims && d < count; d++) {
        buf_puts(out, d ? ", " : "");
        buf_int(out, dim_hint(ctx, dims[d]));
    }
    buf_puts(out, "], ");
}

static void write_input(Buf *out, const Context *ctx, const Node *input) {
    const Type *type = input->type;
    buf_puts(out, "        ");
    if (type_is_tensor(type)) {
        const char *device = type->device ? type->device : "cpu";
        buf_printf(out, "example(torch.%s, ", type->dtype->name);
        write_dims(out, ctx, type->rank, type->sizes);
        write_dims(out, ctx, type->rank, type->strides);
        buf_json_string(out, device, strlen(device));
        buf_putc(out, ')');
    } else if (type_is_scalar(type)) {
        buf_printf(out, "%s(%lld)",
                   type->kind == TYPE_INT    ? "int"
                   : type->kind == TYPE_BOOL ? "bool"
                                             : "float",
                   (long long)dim_hint(ctx, type->value));
    } else {
        buf_puts(out, "None");
    }
    buf_printf(out, ",  # %s%s\n", input->name,
               type->kind == TYPE_UNKNOWN ? ": the dump does not give its type" : "");
}

static void write_inputs(Buf *out, const Graph *g) {
    SymbolVec symbols = symbols_all(g->ctx), lent = {0};
    for (uint32_t i = 0; i < symbols.count; i++)
        if (!symbols.items[i]->has_hint) {
            VEC_PUSH(out->arena, lent, symbols.items[i]);
            symbols.items[i]->has_hint = true;
            symbols.items[i]->hint = EXAMPLE_SIZE;
        }
    for (NodeId n = 0; n < g->n_inputs; n++)
        write_input(out, g->ctx, &g->nodes[n]);
    for (uint32_t i = 0; i < lent.count; i++) {
        lent.items[i]->has_hint = false;
        lent.items[i]->hint = DIM_DEFAULT_HINT;
    }
}

void script_write(Buf *out, const Graph *g) {
    size_t start = out->size;
    fx_write_file(out, g);
    const char *found = strstr(buf_text(out) + start, "\nclass ");
    if (!found)
        return;
    found += strlen("\nclass ");
    const char *name = arena_strndup(out->arena, found, strcspn(found, "("));
    if (out->data[out->size - 1] != '\n')
        buf_putc(out, '\n');
    buf_puts(out, helper);
    write_inputs(out, g);
    buf_printf(out, "    ]\n    print(%s()(*inputs))\n", name);
}
