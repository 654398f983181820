// graph.h: the structs and functions that the caller sees.
#include "write/cuda/print.h"
#include "write/runtime_text.h"

const char *struct_name(const StubProgram *p, const StubGraph *half, bool inputs) {
    return arena_printf(p->arena, "%s_%s%s%s", p->prefix, p->n_halves == 2 ? half->name : "",
                        p->n_halves == 2 ? "_" : "", inputs ? "inputs" : "outputs");
}

void print_half_signature(const StubProgram *p, Buf *out, const StubGraph *half) {
    const char *prefix = p->prefix, *in = struct_name(p, half, true);
    buf_printf(out, "graphopt_stub_status %s_%s(\n    %s_context *ctx, ", prefix, half->name,
               prefix);
    if (half != p->halves) {
        buf_printf(out, "%s_saved *saved,\n    const %s *in, %s *out, cudaStream_t stream)", prefix,
                   in, struct_name(p, half, false));
        return;
    }
    buf_printf(out, "const %s_sizes *sizes,\n    const %s *in, %s *out,", prefix, in,
               struct_name(p, half, false));
    if (p->n_halves == 2)
        buf_printf(out, " %s_saved *saved,", prefix);
    buf_puts(out, "\n    void *workspace, size_t workspace_bytes, cudaStream_t stream)");
}

const char *field_type(const StubProgram *p, const StubGraph *half, const Field *field) {
    if (field->kind == FIELD_SCALAR)
        return half->graph->nodes[field->node].type->kind == TYPE_FLOAT ? "double " : "int64_t ";
    const DeviceTensor *t = &half->tensors[field->node];
    bool constant = field->kind == FIELD_INPUT && !p->buffers.items[t->buffer].written;
    return arena_printf(p->arena, "%s%s *", constant ? "const " : "", element_type(t->dtype));
}

static void print_member(StubProgram *p, Buf *out, const StubGraph *half, const Field *field,
                         bool saved) {
    const Node *node = &half->graph->nodes[field->node];
    const DeviceTensor *t = &half->tensors[field->node];
    Buf note = {.arena = p->arena};
    if (!saved && field->position >= 0)
        buf_printf(&note, "%lld: ", (long long)field->position);
    const Layout *l = &t->layout;
    type_print(&note, p->ctx,
               field->kind == FIELD_SCALAR
                   ? node->type
                   : type_tensor(p->ctx, t->dtype, l->rank, l->sizes, l->strides, 0, NULL));
    if (!text_is(field->name, node->name))
        buf_printf(&note, ", node %s", node->name);
    if (field->position < 0)
        buf_puts(&note, ", a constant whose elements the graph does not hold");
    if (field->kind == FIELD_INPUT && p->buffers.items[t->buffer].written)
        buf_puts(&note, ", overwritten");
    if (field->kind == FIELD_VIEW && !saved)
        buf_puts(&note, ", a view: set by the call");
    if (field->kind == FIELD_SCALAR)
        buf_puts(&note, ", set by the call");
    buf_printf(out, "    %s%s; /* %s */\n", field_type(p, half, field), field->name,
               c_comment(p->arena, buf_text(&note)));
}

static void close_struct(Buf *out, size_t opened, const char *name) {
    buf_printf(out, "%s} %s;\n\n", out->size == opened ? "    char unused;\n" : "", name);
}

static size_t open_struct(Buf *out, const char *comment, const char *name) {
    buf_printf(out, "/* %s */\ntypedef struct %s {\n", comment, name);
    return out->size;
}

static const char *prefixed(const StubProgram *p, const char *name) {
    return arena_printf(p->arena, "%s_%s", p->prefix, name);
}

static void print_fields(StubProgram *p, Buf *out, const StubGraph *half, bool inputs) {
    const char *name = struct_name(p, half, inputs);
    size_t opened = open_struct(
        out,
        inputs ? "Device pointers to first elements. Each comment: position, dtype[sizes][strides]."
               : "The caller allocates these, unless the call sets them. None has no member.",
        name);
    for (uint32_t i = 0; i < half->fields.count; i++)
        if ((half->fields.items[i].kind == FIELD_INPUT) == inputs)
            print_member(p, out, half, &half->fields.items[i], false);
    close_struct(out, opened, name);
}

static void print_sizes(StubProgram *p, Buf *out) {
    const char *name = prefixed(p, "sizes");
    size_t opened = open_struct(
        out, p->sizes.count ? "The symbolic sizes." : "There are no symbolic sizes: pass NULL.",
        name);
    for (uint32_t i = 0; i < p->sizes.count; i++) {
        const SizeSymbol *size = &p->sizes.items[i];
        buf_printf(out, "    %s %s;", size->is_float ? "double" : "int64_t", size->name);
        if (size->symbol->has_hint)
            buf_printf(out, " /* traced at %lld */", (long long)size->symbol->hint);
        buf_putc(out, '\n');
    }
    close_struct(out, opened, name);
}

static void print_saved(StubProgram *p, Buf *out) {
    const char *name = prefixed(p, "saved");
    size_t opened = open_struct(
        out,
        "The forward fills this for the backward. It points into the workspace and the forward's\n"
        "   inputs and outputs, which must stay as they are until the backward has run.",
        name);
    buf_printf(out, "    int ready;\n    %s_sizes sizes;\n    void *workspace;\n", p->prefix);
    for (uint32_t i = 0; i < p->saved.count; i++)
        print_member(p, out, p->halves, &p->saved.items[i], true);
    close_struct(out, opened, name);
}

static void print_context(StubProgram *p, Buf *out) {
    const char *name = prefixed(p, "callbacks");
    size_t opened = open_struct(out, "The ops that have no kernel here.", name);
    for (uint32_t i = 0; i < p->callbacks.count; i++) {
        const Callback *c = &p->callbacks.items[i];
        buf_printf(out, "    graphopt_callback %s; /* %s */\n", c->member,
                   c_comment(p->arena, c->schema ? c->schema : c->op));
    }
    close_struct(out, opened, name);
    name = prefixed(p, "context");
    opened = open_struct(out, "For one device, and one thread at a time.", name);
    buf_printf(out,
               "    /* Set these after %s_load, which clears them. */\n"
               "    %s_callbacks callbacks;\n"
               "    graphopt_callback fallback; /* for any callback that is NULL */\n"
               "    void *user;\n",
               p->prefix, p->prefix);
    for (uint32_t i = 0; i < N_LIBRARIES; i++)
        if (p->uses_library[i])
            buf_printf(out, "    int %s_tf32; /* %s */\n", stub_libraries[i].name,
                       stub_libraries[i].tf32);
    for (uint32_t i = 0; i < p->launchers.count; i++) {
        const Launcher *l = &p->launchers.items[i];
        if (l->name && l->configs->count > 1)
            buf_printf(out, "    int %s; /* 0 to %u; starts at the first that fits the device */\n",
                       config_member(p, l), l->configs->count - 1);
    }
    buf_puts(out,
             "\n    /* The latest failure. */\n    char error[256];\n    cudaError_t cuda_error;\n"
             "\n    /* The stubs' own. */\n    int loaded, device;\n");
    uint32_t images = p->n_images + p->moves;
    if (images)
        buf_printf(out, "    cudaLibrary_t libraries[%u];\n    cudaKernel_t kernels[%u];\n", images,
                   images);
    for (uint32_t i = 0; i < N_LIBRARIES; i++)
        if (p->uses_library[i])
            buf_printf(out, "    void *%s;\n", stub_libraries[i].name);
    if (p->constants.count)
        buf_printf(out, "    void *constants[%u];\n", p->constants.count);
    close_struct(out, opened, name);
}

static void print_configs(StubProgram *p, Buf *out, const Launcher *l) {
    for (uint32_t c = 0; c < l->configs->count; c++) {
        const Value *config = &l->configs->items[c];
        const Value *kwargs = dict_get(value_at(&l->kernel->configs, c), "kwargs");
        Buf line = {.arena = p->arena};
        for (uint32_t i = 0; kwargs && kwargs->kind == VALUE_DICT && i < kwargs->count; i++) {
            const Value *value = &kwargs->items[2 * i + 1];
            if (value_text(value - 1) && (value->kind == VALUE_INT || value->kind == VALUE_BOOL))
                buf_printf(&line, "%s=%lld, ", value_text(value - 1), (long long)value->integer);
        }
        if (dict_get(config, "skipped")) {
            buf_printf(out, "\n   Config %u: %swhich does not compile.", c,
                       c_comment(p->arena, buf_text(&line)));
            continue;
        }
        buf_printf(out, "\n   Config %u: %s%d threads, %d bytes of shared memory.", c,
                   c_comment(p->arena, buf_text(&line)),
                   (int)value_int(dict_get(config, "threads"), 0),
                   (int)value_int(dict_get(config, "shared"), 0));
    }
}

static void print_launchers(StubProgram *p, Buf *out) {
    for (uint32_t i = 0; i < p->launchers.count; i++) {
        const Launcher *l = &p->launchers.items[i];
        if (!l->name)
            continue;
        buf_printf(out, "/* Launches %s, compiled for sm_%d. An empty grid launches nothing.",
                   c_comment(p->arena, l->kernel->name), (int)l->arch);
        print_configs(p, out, l);
        if (l->scratch_bytes)
            buf_printf(out, "\n   `scratch` needs %lld bytes for each program of the grid.",
                       (long long)l->scratch_bytes);
        buf_puts(out, " */\n");
        print_launcher_signature(p, out, l);
        buf_puts(out, ";\n\n");
    }
}

static uint32_t count_fields(const StubProgram *p) {
    uint32_t count = 0;
    for (uint32_t h = 0; h < p->n_halves; h++)
        for (uint32_t i = 0; i < p->halves[h].fields.count; i++)
            count += p->halves[h].fields.items[i].kind != FIELD_SCALAR;
    return count;
}

static void print_functions(StubProgram *p, Buf *out) {
    const char *x = p->prefix;
    buf_printf(
        out,
        "/* Loads the kernels and constants onto the current device. After a failure, only\n"
        "   `error` and `cuda_error` are set. */\n"
        "graphopt_stub_status %s_load(%s_context *ctx);\n"
        "void %s_unload(%s_context *ctx);\n\n"
        "/* The workspace is device memory, aligned to %d bytes. SIZE_MAX for bad sizes. */\n"
        "size_t %s_workspace_bytes(const %s_sizes *sizes);\n\n"
        "/* Describes each tensor in the inputs and outputs structs, and returns how many\n"
        "   there are: 0 for bad sizes. */\n"
        "enum { %s_field_count = %u };\n"
        "size_t %s_describe(const %s_sizes *sizes, graphopt_field *fields);\n\n",
        x, x, x, x, WORKSPACE_ALIGNMENT, x, x, x, count_fields(p), x, x);
    for (uint32_t h = 0; h < p->n_halves; h++) {
        buf_puts(out,
                 h == 0
                     ? "/* Puts the work on `stream`. It neither allocates nor synchronises. */\n"
                 : p->retain_saved
                     ? "/* May run more than once after a forward. */\n"
                     : "/* Runs once after a forward: it reuses the memory of saved values. */\n");
        print_half_signature(p, out, &p->halves[h]);
        buf_puts(out, ";\n\n");
    }
}

void print_header(StubProgram *p, Buf *out) {
    buf_printf(
        out,
        "/* CUDA launch stubs, written by graphopt. Compile %s.c as C or C++, and link it with\n"
        "   -lcudart -lm from CUDA 12.8 or later. */\n"
        "#ifndef GRAPHOPT_STUBS_%s_H\n#define GRAPHOPT_STUBS_%s_H\n\n%s\n"
        "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n",
        p->prefix, p->prefix, p->prefix, RUNTIME_TYPES_H);
    print_sizes(p, out);
    for (uint32_t h = 0; h < p->n_halves; h++) {
        print_fields(p, out, &p->halves[h], true);
        print_fields(p, out, &p->halves[h], false);
    }
    if (p->n_halves == 2)
        print_saved(p, out);
    print_context(p, out);
    print_functions(p, out);
    print_launchers(p, out);
    for (uint32_t i = 0; i < N_LIBRARIES; i++)
        if (p->uses_library[i])
            print_library_declarations(p, out, i);
    buf_puts(out, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}
