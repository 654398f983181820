// graph.c: the helpers that this graph needs, its functions, and last the embedded data.
#include "write/cuda/print.h"
#include "write/runtime_text.h"

// Requires of the sizes that no buffer's extent comes near overflowing.
static void print_size_check(Printer *printer, Buf *out) {
    StubProgram *p = printer->p;
    buf_printf(out,
               "static int go_sizes_fit(const %s_sizes *sizes) {\n    double bytes = 0;\n"
               "    if (!sizes)\n        return 0;\n",
               p->prefix);
    for (uint32_t i = 0; i < p->sizes.count; i++) {
        const SizeSymbol *size = &p->sizes.items[i];
        if (!size->is_float && size->symbol->name[0] == 's')
            buf_printf(
                out, "    if (sizes->%s < 1 || sizes->%s > (int64_t)1 << 48)\n        return 0;\n",
                size->name, size->name);
    }
    Map seen = {0};
    for (uint32_t h = 0; h < p->n_halves; h++) {
        StubFunction b = body_begin(printer, &p->halves[h]);
        for (b.node = 0; b.node < b.half->graph->count; b.node++) {
            uint32_t buffer = b.half->tensors[b.node].buffer;
            Dim bytes = buffer == NO_INDEX ? 0 : p->buffers.items[buffer].bytes;
            if (!dim_is_symbolic(bytes) || map_get(&seen, (uint64_t)bytes) != MAP_NONE)
                continue;
            map_put(p->arena, &seen, (uint64_t)bytes, 0);
            buf_printf(out, "    bytes += %s;\n", dim_text_as_double(&b, bytes));
        }
    }
    buf_printf(out, "    return bytes < %s;\n}\n\n",
               c_double(p->arena, 0x1p62 / (p->blocks.count + 1.0)));
}

// The order of the buffers is fixed; their offsets follow from the sizes of those below.
static void print_plan(Printer *printer, Buf *out) {
    StubProgram *p = printer->p;
    const Stacking *s = &p->stacking;
    StubFunction b = body_begin(printer, p->halves);
    Buf sizes = {.arena = p->arena}, below = {.arena = p->arena};
    Map size_index = {0};
    buf_printf(out,
               "static size_t go_plan(const %s_sizes *sizes, size_t *at) {\n"
               "    static const go_buffer buffers[] = {",
               p->prefix);
    for (uint32_t i = 0; i < p->blocks.count; i++) {
        Dim bytes = p->buffers.items[p->block_buffers.items[s->order[i]]].bytes;
        uint32_t *index = map_slot(p->arena, &size_index, (uint64_t)bytes);
        if (*index == MAP_NONE) {
            *index = size_index.count - 1;
            buf_printf(&sizes, "        %s,\n", dim_text(&b, bytes));
        }
        buf_printf(out, "%s{%u, %u},", i % 8 ? " " : "\n        ", *index,
                   s->start[i + 1] - s->start[i]);
    }
    for (uint32_t i = 0; i < s->start[p->blocks.count]; i++)
        buf_printf(&below, "%s%u,", i % 14 ? " " : "\n        ", s->below[i]);
    buf_printf(out,
               "\n    };\n    static const uint32_t below[] = {%s\n    };\n"
               "    const int64_t bytes[] = {\n%s    };\n"
               "    return go_stack(buffers, %u, below, bytes, at);\n}\n\n",
               below.size ? buf_text(&below) : "\n        0,", buf_text(&sizes), p->blocks.count);
}

static void print_workspace_bytes(const StubProgram *p, Buf *out) {
    buf_printf(out, "size_t %s_workspace_bytes(const %s_sizes *sizes) {\n", p->prefix, p->prefix);
    const char *fixed = c_integer(p->arena, p->placement.size);
    if (p->dynamic)
        buf_printf(out, "    size_t at[%u];\n", p->blocks.count);
    if (p->sizes.count)
        buf_printf(out, "    return go_sizes_fit(sizes) ? %s : SIZE_MAX;\n}\n\n",
                   p->dynamic ? "go_plan(sizes, at)" : fixed);
    else
        buf_printf(out, "    (void)sizes;\n    return %s;\n}\n\n", fixed);
}

static void print_describe(Printer *printer, Buf *out) {
    static const char *const roles[] = {"INPUT", "OUTPUT", "VIEW"};
    StubProgram *p = printer->p;
    uint32_t count = 0;
    buf_printf(out, "size_t %s_describe(const %s_sizes *sizes, graphopt_field *fields) {\n%s",
               p->prefix, p->prefix,
               p->sizes.count ? "    if (!go_sizes_fit(sizes))\n        return 0;\n" : "");
    for (uint32_t h = 0; h < p->n_halves; h++) {
        StubFunction b = body_begin(printer, &p->halves[h]);
        for (uint32_t i = 0; i < b.half->fields.count; i++) {
            const Field *field = &b.half->fields.items[i];
            if (field->kind == FIELD_SCALAR)
                continue;
            const DeviceTensor *t = &b.half->tensors[b.node = field->node];
            const char *layout = layout_text(&b, t->dtype, &t->layout);
            buf_printf(&b.out,
                       "    go_field(fields + %u, \"%s\", GRAPHOPT_FIELD_%s, %u, %lld, "
                       "offsetof(%s, %s), &%s);\n",
                       count++, field->name, roles[field->kind], h, (long long)field->position,
                       struct_name(p, b.half, field->kind == FIELD_INPUT), field->name, layout);
        }
        buf_puts(out, buf_text(&b.out));
    }
    buf_printf(out, "    (void)sizes, (void)fields;\n    return %u;\n}\n\n", count);
}

static void print_loading(const StubProgram *p, Buf *out) {
    uint32_t images = p->n_images + p->moves;
    buf_puts(out, "static graphopt_stub_status go_load(go_context *ctx) {\n"
                  "    GO_TRY(go_cuda(ctx, cudaGetDevice(&ctx->device), \"cudaGetDevice\"));\n");
    if (images)
        buf_printf(out, "    GO_TRY(go_load_kernels(ctx, %u));\n", images);
    for (uint32_t i = 0; i < N_LIBRARIES; i++)
        if (p->uses_library[i])
            buf_printf(out, "    GO_TRY(go_library_result(ctx, \"%s\", %s_%s_open(ctx)));\n",
                       stub_libraries[i].name, p->prefix, stub_libraries[i].name);
    for (const Launcher *l = p->launchers.items; l && l < p->launchers.items + p->launchers.count;
         l++)
        if (l->name)
            buf_printf(out, "    GO_TRY(go_choose_config(ctx, %u, %u, %s%s));\n", l->first_image,
                       l->configs->count, l->configs->count > 1 ? "&ctx->" : "NULL",
                       l->configs->count > 1 ? config_member(p, l) : "");
    for (uint32_t i = 0; i < p->constants.count; i++)
        buf_printf(out, "    GO_TRY(go_upload(ctx, &ctx->constants[%u], go_constant_%u, %zu));\n",
                   i, i, p->constants.items[i].size);
    buf_printf(out,
               "    ctx->loaded = 1;\n    return GRAPHOPT_STUB_OK;\n}\n\n"
               "void %s_unload(%s_context *ctx) {\n",
               p->prefix, p->prefix);
    if (images)
        buf_printf(out,
                   "    for (int i = 0; i < %u; i++) {\n        if (ctx->libraries[i])\n"
                   "            cudaLibraryUnload(ctx->libraries[i]);\n"
                   "        ctx->libraries[i] = NULL;\n    }\n",
                   images);
    for (uint32_t i = 0; i < N_LIBRARIES; i++)
        if (p->uses_library[i])
            buf_printf(out, "    %s_%s_close(ctx);\n", p->prefix, stub_libraries[i].name);
    if (p->constants.count)
        buf_printf(out,
                   "    for (int i = 0; i < %u; i++) {\n        if (ctx->constants[i])\n"
                   "            cudaFree(ctx->constants[i]);\n"
                   "        ctx->constants[i] = NULL;\n    }\n",
                   p->constants.count);
    buf_printf(out,
               "    ctx->loaded = 0;\n}\n\n"
               "graphopt_stub_status %s_load(%s_context *ctx) {\n"
               "    memset(ctx, 0, sizeof *ctx);\n"
               "    graphopt_stub_status status = go_load(ctx);\n"
               "    if (status != GRAPHOPT_STUB_OK)\n        %s_unload(ctx);\n"
               "    return status;\n}\n",
               p->prefix, p->prefix, p->prefix);
}

static void print_helpers(const Printer *printer, Buf *out) {
    const StubProgram *p = printer->p;
    buf_printf(out,
               "/* CUDA launch stubs, written by graphopt. See %s.h. */\n#include \"%s.h\"\n\n"
               "typedef %s_context go_context;\n#define GO_RANK %u\n#define GO_ALIGNMENT %d\n",
               p->prefix, p->prefix, p->prefix, printer->rank, WORKSPACE_ALIGNMENT);
    if (p->moves)
        buf_printf(out, "#define GO_MOVE_KERNEL %u\n", p->n_images);
    bool libraries = memchr(p->uses_library, true, sizeof p->uses_library);
    const char *const parts[] = {
        RUNTIME_CORE_C,
        RUNTIME_SIZES_C,
        p->callbacks.count || libraries ? RUNTIME_CALLBACKS_C : NULL,
        libraries ? RUNTIME_LIBRARIES_C : NULL,
        p->n_images || p->moves ? RUNTIME_KERNELS_C : NULL,
        p->moves ? RUNTIME_MOVES_C : NULL,
        p->constants.count ? RUNTIME_CONSTANTS_C : NULL,
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i])
            buf_printf(out, "\n%s", parts[i]);
    buf_putc(out, '\n');
}

void print_source(StubProgram *p, Buf *out) {
    Printer printer = {.p = p,
                       .layouts = {.arena = p->arena},
                       .scratch = {.arena = p->arena},
                       .layout_names = {p->ctx, p->arena, p->prefix},
                       .rank = 1};
    Buf functions = {.arena = p->arena}, sizing = {.arena = p->arena};
    for (uint32_t i = 0; i < p->launchers.count; i++)
        if (p->launchers.items[i].name)
            print_launcher(p, &functions, &p->launchers.items[i]);
    for (uint32_t h = 0; h < p->n_halves; h++)
        print_half(&printer, &functions, &p->halves[h]);
    if (p->errors)
        return;
    print_describe(&printer, &functions);
    if (p->sizes.count)
        print_size_check(&printer, &sizing);
    if (p->dynamic)
        print_plan(&printer, &sizing);
    print_workspace_bytes(p, &sizing);

    print_helpers(&printer, out);
    buf_printf(out, "%s\n%s", buf_text(&printer.layouts), buf_text(&sizing));
    buf_add(out, functions.data, functions.size);
    for (uint32_t i = 0; i < p->constants.count; i++) {
        const StubConstant *constant = &p->constants.items[i];
        buf_printf(out, "/* %s */\n", c_comment(p->arena, constant->target));
        c_blob(out, arena_printf(p->arena, "go_constant_%u", i), constant->bytes, constant->size);
        buf_putc(out, '\n');
    }
    print_loading(p, out);
    if (p->n_images || p->moves)
        print_images(p, out);
}
