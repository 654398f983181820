// Each kernel's typed launch function, the calls to it, and the embedded code.
#include "write/cuda/print.h"
#include "write/runtime_text.h"

void print_launcher_signature(const StubProgram *p, Buf *out, const Launcher *l) {
    buf_printf(out,
               "graphopt_stub_status %s_launch_%s(\n    %s_context *ctx, int config, "
               "const int64_t grid[3],\n    ",
               p->prefix, l->name, p->prefix);
    for (uint32_t i = 0; i < l->n_args; i++)
        buf_printf(out, "%s%s, ", l->args[i].c_type, l->args[i].c_name);
    buf_printf(out, "%scudaStream_t stream)", l->scratch_bytes ? "void *scratch, " : "");
}

void print_launcher(const StubProgram *p, Buf *out, const Launcher *l) {
    int64_t trailing = value_int(dict_get(l->compiled, "scratch_pointers"), 0);
    print_launcher_signature(p, out, l);
    buf_puts(out, " {\n    void *none = NULL;\n    void *params[] = {");
    for (uint32_t i = 0; i < l->n_args; i++)
        if (!l->args[i].equals)
            buf_printf(out, "&%s, ", l->args[i].c_name);
    buf_printf(out, "%s%s};\n", l->scratch_bytes ? "&scratch" : "&none",
               trailing > 1 ? ", &none" : "");
    if (l->scratch_bytes)
        buf_printf(out,
                   "%s    GO_REQUIRE(scratch && go_aligned(scratch, GO_ALIGNMENT), "
                   "\"%s: scratch is NULL or misaligned\");\n",
                   trailing > 1 ? "" : "    (void)none;\n", l->name);
    buf_printf(out,
               "    GO_REQUIRE(config >= 0 && config < %u, \"%s has no config %%d\", config);\n",
               l->configs->count, l->name);
    for (const KernelArg *arg = l->args; arg < l->args + l->n_args; arg++) {
        const char *name = arg->c_name;
        int of = (int)arg->multiple_of;
        if (arg->equals)
            buf_printf(out, "    GO_REQUIRE(%s == 1, \"%s: %s must be 1\");\n", name, l->name,
                       name);
        else if (of && arg->type[0] == '*')
            buf_printf(
                out,
                "    GO_REQUIRE(go_aligned(%s, %d), \"%s: %s must be aligned to %d bytes\");\n",
                name, of, l->name, name, of);
        else if (of)
            buf_printf(out, "    GO_REQUIRE(%s %% %d == 0, \"%s: %s must be a multiple of %d\");\n",
                       name, of, l->name, name, of);
    }
    buf_printf(out, "    return go_launch(ctx, %u + config, grid, params, stream);\n}\n\n",
               l->first_image);
}

const char *config_member(const StubProgram *p, const Launcher *l) {
    return arena_printf(p->arena, "config_%s", l->name);
}

static const char *number_argument(StubFunction *b, const KernelArg *arg, const Value *v) {
    const Graph *g = b->half->graph;
    bool is_half = text_is(arg->type, "fp16") || text_is(arg->type, "bf16");
    const char *text = is_half ? NULL : scalar_text(b, v);
    uint64_t bits;
    if (is_half && v &&
        element_bits(dtype_named(arg->type[0] == 'b' ? "bfloat16" : "float16"), v, &bits))
        return TEXT(b, "%#x", (unsigned)bits);
    if (!text) {
        unsupported(b->p, g, b->node, "%s cannot be passed as %s", arg->name, arg->type);
        return "0";
    }
    bool is_i32 = text_is(arg->type, "i32"),
         is_literal = v->kind == VALUE_INT || v->kind == VALUE_BOOL;
    if (is_literal && (text_is(arg->type, "i64") || (is_i32 && v->integer == (int32_t)v->integer)))
        return text;
    if (is_i32)
        buf_printf(&b->out, "    GO_REQUIRE(%s == (int32_t)(%s), \"%s does not fit 32 bits\");\n",
                   text, text, arg->c_name);
    return TEXT(b, "(%.*s)(%s)", (int)strlen(arg->c_type) - 1, arg->c_type, text);
}

static const char *argument_text(StubFunction *b, const Launcher *l, const KernelArg *arg,
                                 const char *config) {
    const Node *node = &b->half->graph->nodes[b->node];
    const Value *first = launch_argument(node, arg, 0);
    if (arg->type[0] == '*')
        return TEXT(b, "(%s)%s", arg->c_type,
                    pointer_text(b, &b->half->tensors[node_operand(node, first)]));
    Buf text = {.arena = b->p->arena};
    for (uint32_t c = 1; c < l->configs->count; c++) {
        const Value *v = launch_argument(node, arg, c);
        if (v != first)
            buf_printf(&text, "%s == %u ? %s : ", config, c, number_argument(b, arg, v));
    }
    buf_puts(&text, number_argument(b, arg, first));
    return buf_text(&text);
}

void print_launch(StubFunction *b, const StubStep *step) {
    const Graph *g = b->half->graph;
    const Node *node = &g->nodes[step->node];
    const Launcher *l = &b->p->launchers.items[step->index];
    const char *config = l->configs->count > 1 ? TEXT(b, "ctx->%s", config_member(b->p, l)) : "0";
    Buf grids = {.arena = b->p->arena}, args = {.arena = b->p->arena};
    for (uint32_t c = 0; c < l->configs->count; c++) {
        for (uint32_t d = 0; d < 3; d++) {
            const Value *extent = value_at(launch_grid(node, c), d);
            buf_puts(&grids, d ? ", " : c ? "}, {" : "");
            buf_puts(&grids, extent ? dim_text(b, node_dim(g, node, extent)) : "1");
        }
    }
    for (uint32_t i = 0; i < l->n_args; i++)
        buf_printf(&args, "%s, ", argument_text(b, l, &l->args[i], config));
    if (step->scratch != NO_INDEX)
        buf_printf(&args, "%s, ", buffer_text(b, step->scratch));
    buf_printf(&b->out,
               "    {\n        const int64_t grid[][3] = {{%s}};\n"
               "        GO_TRY(%s_launch_%s(ctx, %s, grid[%s], %sstream));\n    }\n",
               buf_text(&grids), b->p->prefix, l->name, config, config, buf_text(&args));
}

static void print_image(StubProgram *p, Buf *out, Buf *table, const Launcher *l, uint32_t c) {
    const Value *config = &l->configs->items[c];
    const char *name = arena_printf(p->arena, "go_cubin_%u", l->first_image + c), *bytes;
    size_t size;
    if (dict_get(config, "skipped")) {
        buf_printf(table, "        {\"%s\", NULL, NULL, 0, 0, 0, 1, 0},\n", l->name);
        return;
    }
    if (!base64_decode(p->arena, value_text(dict_get(config, "cubin")), &bytes, &size) || !size) {
        if (!p->errors++)
            diag_bad_input(&p->ctx->diags, (Place){p->module->path}, "cuda-bad-kernel",
                           "the cubin of %s is not base64", l->kernel->name);
        return;
    }
    buf_printf(out, "\n/* %s, config %u */\n", l->name, c);
    c_blob(out, name, bytes, size);
    // PTX for a target such as sm_90a runs on no device that the cubin does not.
    Str ptx = value_text(dict_get(config, "ptx"));
    const char *fallback = "NULL";
    if (ptx && value_int(dict_get(config, "portable"), 0)) {
        fallback = arena_printf(p->arena, "go_ptx_%u", l->first_image + c);
        c_blob(out, fallback, ptx, str_length(ptx));
    }
    buf_printf(table, "        {%s, %s, %s, %d, %d, %d, %d, %d},\n",
               c_string(p->arena, value_text(dict_get(config, "entry"))), name, fallback,
               (int)l->arch, (int)value_int(dict_get(config, "threads"), 0),
               (int)value_int(dict_get(config, "shared"), 0),
               (int)value_int(dict_get(config, "ctas"), 0),
               value_int(dict_get(config, "cooperative"), 0) != 0);
}

void print_images(StubProgram *p, Buf *out) {
    const Launcher **by_image = NEW(p->arena, const Launcher *, p->n_images);
    for (uint32_t i = 0; i < p->launchers.count; i++)
        if (p->launchers.items[i].name)
            by_image[p->launchers.items[i].first_image] = &p->launchers.items[i];
    Buf table = {.arena = p->arena};
    for (uint32_t i = 0; i < p->n_images; i++)
        for (uint32_t c = 0; by_image[i] && c < by_image[i]->configs->count; c++)
            print_image(p, out, &table, by_image[i], c);
    if (p->moves) {
        buf_puts(out, "\nstatic const char go_move_ptx[] =");
        for (const char *line = RUNTIME_MOVE_PTX, *end; (end = strchr(line, '\n')); line = end + 1)
            buf_printf(out, "\n    %s",
                       c_string(p->arena, arena_strndup(p->arena, line, (size_t)(end + 1 - line))));
        buf_puts(out, ";\n");
        buf_puts(&table, "        {\"graphopt_move\", NULL, go_move_ptx, 60, 256, 0, 1, 0},\n");
    }
    buf_printf(out,
               "\nstatic const go_image *go_images(void) {\n"
               "    static const go_image images[] = {\n%s    };\n    return images;\n}\n",
               buf_text(&table));
}
