#include "tests/unit/draw/support.h"

#include "draw/pictures.h"

#define TENSOR "\"f32[8, 8][8, 1]cpu\""

void picture_option(const char *name, const char *value) {
    Context *ctx = test_context();
    cr_assert_eq(option_set(&ctx->options, &ctx->diags, option_find(picture_options, name), value),
                 STATUS_OK);
}

const char *emitted(const Emitter *emitter, Module *module, const char *file) {
    OutputFiles files = {.arena = test_context()->arena};
    cr_assert_eq(emitter->emit(module, &files), STATUS_OK, "%s", test_diagnostics());
    for (uint32_t i = 0; i < files.list.count; i++)
        if (text_is(files.list.items[i]->name, file))
            return buf_text(&files.list.items[i]->contents);
    cr_assert_fail("no file %s", file);
    return "";
}

uint32_t count_in(const char *text, const char *part) {
    uint32_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void add_line(Buf *text, bool sources, int line) {
    if (sources)
        buf_printf(text, "    # File: model.py:%d in forward, code: line_%d\n", line, line);
}

static void add_forward_layer(Buf *text, uint32_t i, bool sources) {
    add_line(text, sources, 10);
    buf_printf(text, "    mm_%u: " TENSOR " = torch.ops.aten.mm.default(x_%u, primals_%u)\n", i, i,
               i + 1);
    add_line(text, sources, 11);
    buf_printf(text, "    s0_%u: " TENSOR " = torch.ops.aten.sin.default(mm_%u)\n", i, i);
    if (i == 1)
        buf_puts(text, "    extra: " TENSOR " = torch.ops.aten.abs.default(s0_1)\n");
    static const char *const ops[] = {"tanh", "exp", "erf", "neg", "sigmoid"};
    for (uint32_t k = 0; k < COUNT_OF(ops); k++) {
        const char *operand = i == 1 && !k ? "extra" : arena_printf(text->arena, "s%u_%u", k, i);
        buf_printf(text, "    s%u_%u: " TENSOR " = torch.ops.aten.%s.default(%s)\n", k + 1, i,
                   ops[k], operand);
    }
    add_line(text, sources, 12);
    buf_printf(text, "    x_%u: " TENSOR " = torch.ops.aten.add.Tensor(s5_%u, x_%u)\n", i + 1, i,
               i);
}

Module *load_layers(uint32_t count, bool sources) {
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "def forward(self");
    for (uint32_t i = 1; i <= count + 1; i++)
        buf_printf(&text, ", primals_%u: " TENSOR, i);
    buf_printf(&text, ", tangents_1: " TENSOR "):\n");
    add_line(&text, sources, 50);
    buf_puts(&text, "    x_1: " TENSOR " = torch.ops.aten.relu.default(primals_1)\n");
    for (uint32_t i = 1; i <= count; i++)
        add_forward_layer(&text, i, sources);
    add_line(&text, sources, 90);
    buf_printf(&text, "    g_%u: " TENSOR " = torch.ops.aten.neg.default(tangents_1)\n", count);
    for (uint32_t i = count; i >= 1; i--) {
        add_line(&text, sources, 11);
        buf_printf(&text, "    d_%u: " TENSOR " = torch.ops.aten.mul.Tensor(g_%u, mm_%u)\n", i, i,
                   i);
        add_line(&text, sources, 10);
        buf_printf(&text, "    g_%u: " TENSOR " = torch.ops.aten.mm.default(d_%u, primals_%u)\n",
                   i - 1, i, i + 1);
    }
    buf_printf(&text, "    return (x_%u, g_0", count + 1);
    for (uint32_t i = 1; i <= count; i++)
        buf_printf(&text, ", d_%u", i);
    buf_puts(&text, ")\n");
    return test_load(buf_text(&text));
}

Module *load_tangle(uint32_t count) {
    static const char *const ops[] = {"add", "sub", "mul", "div"};
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "def forward(self, v0: " TENSOR "):\n");
    uint32_t random = 1;
    for (uint32_t i = 1; i < count; i++) {
        random = random * 1664525 + 1013904223;
        buf_printf(&text, "    v%u: " TENSOR " = torch.ops.aten.%s.Tensor(v%u, v%u)\n", i,
                   ops[random >> 30], i - 1, (random >> 8) % i);
    }
    buf_printf(&text, "    return (v%u,)\n", count - 1);
    return test_load(buf_text(&text));
}
