// The function that runs a graph or a half: all checks, then the steps in order.
#include "write/cuda/print.h"
#include "write/fx/fx.h"

StubFunction body_begin(Printer *printer, const StubGraph *half) {
    StubProgram *p = printer->p;
    return (StubFunction){.printer = printer,
                          .p = p,
                          .half = half,
                          .out = {.arena = p->arena},
                          .names = {p->ctx, p->arena, p->prefix},
                          .pointers = NEW(p->arena, const char *, half->graph->count)};
}

const char *node_comment(StubProgram *p, const Graph *g, NodeId id) {
    Buf text = {.arena = p->arena};
    const Node *node = &g->nodes[id];
    if (node->op->code == OP_TRITON_MUTATION)
        buf_printf(&text, "%s: a Triton launch", node->name);
    else
        fx_write_node(&text, g, id);
    return c_comment(p->arena, buf_text(&text));
}

static void print_copy(StubFunction *b, const char *to, const Layout *to_layout,
                       const DeviceTensor *from) {
    const char *source = pointer_text(b, from);
    const char *to_name = layout_text(b, from->dtype, to_layout);
    const char *from_name = layout_text(b, from->dtype, &from->layout);
    buf_printf(&b->out, "    GO_TRY(go_copy(ctx, %s, &%s, %s, &%s, stream));\n", to, to_name,
               source, from_name);
}

static const char *fill_bits(StubFunction *b, const Dtype *dtype, const Value *value) {
    const char *number = scalar_text(b, value);
    uint64_t bits;
    if (dtype->kind == DTYPE_FLOAT && dtype->bytes >= 4)
        return TEXT(b, "go_bits_f%d(%s)", 8 * dtype->bytes, number);
    if (element_bits(dtype, value, &bits))
        return TEXT(b, "%#llxu", (unsigned long long)bits);
    if (dtype->kind == DTYPE_BOOL)
        return TEXT(b, "%s != 0", number);
    return TEXT(b, "(uint%d_t)(int64_t)(%s)", 8 * dtype->bytes, number);
}

static void print_fill(StubFunction *b, const StubStep *step) {
    const char *to = pointer_text(b, &step->to);
    const char *layout = layout_text(b, step->to.dtype, &step->to.layout);
    buf_printf(&b->out, "    GO_TRY(go_fill(ctx, %s, &%s, %s, stream));\n", to, layout,
               fill_bits(b, step->to.dtype, step->value));
}

static void print_assertion(StubFunction *b, const StubStep *step) {
    const Node *node = &b->half->graph->nodes[b->node = step->node];
    const char *condition = scalar_text(b, step->value);
    Str message = value_text(node_param(node, 1));
    if (!condition)
        unsupported(b->p, b->half->graph, step->node, "its condition is not known");
    else
        buf_printf(&b->out, "    GO_REQUIRE(%s != 0, \"%%s\", %s);\n", condition,
                   c_string(b->p->arena, message ? message : node->name));
}

static void print_steps(StubFunction *b) {
    const Graph *g = b->half->graph;
    Arena *arena = b->p->arena;
    const Source *source = NULL;
    for (uint32_t i = 0; i < b->half->steps.count; i++) {
        const StubStep *step = &b->half->steps.items[i];
        if (step->kind == STEP_ASSERT)
            continue;
        const Node *node = &g->nodes[b->node = step->node];
        buf_putc(&b->out, '\n');
        if (node->source && node->source != source)
            buf_printf(&b->out, "    /* %s */\n",
                       c_comment(arena, source_brief(arena, node->source)));
        source = node->source;
        buf_printf(&b->out, "    /* %s */\n", node_comment(b->p, g, step->node));
        if (step->kind == STEP_COPY)
            print_copy(b, pointer_text(b, &step->to), &step->to.layout, &step->from);
        else if (step->kind == STEP_FILL)
            print_fill(b, step);
        else if (step->kind == STEP_LAUNCH)
            print_launch(b, step);
        else
            print_callback(b, step);
    }
}

static void print_field_check(StubFunction *b, const Field *field) {
    const DeviceTensor *t = &b->half->tensors[b->node = field->node];
    bool aligned = !field->copied && b->p->buffers.items[t->buffer].aligned;
    const char *member = TEXT(b, "%s->%s", field->kind == FIELD_INPUT ? "in" : "out", field->name);
    Dim bytes = tensor_bytes(b->p, t);
    const char *empty =
        dim_is_constant(bytes) ? (bytes ? "0" : "1") : TEXT(b, "%s <= 0", dim_text(b, bytes));
    buf_printf(&b->out, "    GO_TRY(go_check_tensor(ctx, \"%s\", %s, %s, %d));\n", member, member,
               empty, aligned ? KERNEL_ALIGNMENT : t->dtype->bytes);
}

static void print_checks(StubFunction *b) {
    const StubProgram *p = b->p;
    const StubGraph *half = b->half;
    for (uint32_t i = 0; i < p->callbacks.count; i++) {
        const Callback *c = &p->callbacks.items[i];
        if (c->used[half - p->halves])
            buf_printf(&b->out, "    GO_TRY(go_need(ctx, ctx->callbacks.%s, %s, \"%s\"));\n",
                       c->member, c_string(p->arena, c->op), c->member);
    }
    for (uint32_t i = 0; i < p->launchers.count; i++) {
        const Launcher *l = &p->launchers.items[i];
        const char *member = l->name && l->configs->count > 1 ? config_member(p, l) : NULL;
        if (member)
            buf_printf(&b->out,
                       "    GO_REQUIRE(ctx->%s >= 0 && ctx->%s < %u, \"%s is out of range\");\n",
                       member, member, l->configs->count, member);
    }
    for (uint32_t i = 0; i < half->fields.count; i++)
        if (half->fields.items[i].kind <= FIELD_OUTPUT)
            print_field_check(b, &half->fields.items[i]);
    for (uint32_t i = 0; i < half->steps.count; i++)
        if (half->steps.items[i].kind == STEP_ASSERT)
            print_assertion(b, &half->steps.items[i]);
}

static void print_result(StubFunction *b, const char *owner, const Field *field) {
    const Graph *g = b->half->graph;
    const DeviceTensor *t = &b->half->tensors[b->node = field->node];
    const char *type = field_type(b->p, b->half, field);
    if (field->copied) {
        print_copy(b, TEXT(b, "(char *)out->%s", field->name), &t->layout, t);
    } else if (field->kind == FIELD_VIEW) {
        const char *pointer = pointer_text(b, t);
        buf_printf(&b->out, "    %s->%s = (%s)%s;\n", owner, field->name, type, pointer);
    } else if (field->kind == FIELD_SCALAR) {
        Value value = {.kind = VALUE_SYMBOLIC, .dim = g->nodes[field->node].type->value};
        buf_printf(&b->out, "    out->%s = %s;\n", field->name, scalar_text(b, &value));
    }
}

static void print_results(StubFunction *b) {
    const StubProgram *p = b->p;
    buf_putc(&b->out, '\n');
    for (uint32_t i = 0; i < b->half->fields.count; i++)
        print_result(b, "out", &b->half->fields.items[i]);
    if (p->n_halves == 1 || b->half != p->halves)
        return;
    for (uint32_t i = 0; i < p->saved.count; i++)
        print_result(b, "saved", &p->saved.items[i]);
    buf_puts(&b->out, p->sizes.count ? "    saved->sizes = *sizes;\n" : "");
    buf_puts(&b->out, "    saved->workspace = workspace;\n    saved->ready = 1;\n");
}

static void print_prologue(const StubFunction *b, Buf *out) {
    const StubProgram *p = b->p;
    bool backward = b->half != p->halves;
    if (b->n_args)
        buf_printf(out, "    graphopt_arg args[%u];\n", b->n_args);
    if (p->dynamic)
        buf_printf(out, "    size_t at[%u];\n", p->blocks.count);
    buf_puts(out, "    GO_REQUIRE(ctx->loaded, \"the context is not loaded\");\n"
                  "    GO_REQUIRE(in && out, \"in or out is NULL\");\n");
    if (backward) {
        buf_printf(out,
                   "    GO_REQUIRE(saved && saved->ready, \"saved does not hold a forward's "
                   "values%s\");\n"
                   "    const %s_sizes *const sizes = &saved->sizes;\n"
                   "    char *const base = (char *)saved->workspace;\n%s",
                   p->retain_saved ? "" : ", or a backward has used them up", p->prefix,
                   p->dynamic ? "    go_plan(sizes, at);\n" : "");
    } else {
        if (p->n_halves == 2)
            buf_puts(out, "    GO_REQUIRE(saved, \"saved is NULL\");\n    saved->ready = 0;\n");
        if (p->sizes.count)
            buf_puts(out, "    GO_REQUIRE(go_sizes_fit(sizes), \"the sizes are NULL, too small or "
                          "too large\");\n");
        buf_printf(out,
                   "    GO_TRY(go_check_workspace(ctx, workspace, workspace_bytes, %s));\n"
                   "    char *const base = (char *)workspace;\n",
                   p->dynamic ? "go_plan(sizes, at)"
                              : TEXT(b, "%s_workspace_bytes(sizes)", p->prefix));
    }
    buf_puts(out, "    (void)sizes, (void)base, (void)stream;\n");
}

void print_half(Printer *printer, Buf *out, const StubGraph *half) {
    const StubProgram *p = printer->p;
    StubFunction b = body_begin(printer, half);
    print_checks(&b);
    if (half != p->halves && !p->retain_saved)
        buf_puts(&b.out, "    saved->ready = 0;\n");
    print_steps(&b);
    print_results(&b);
    print_half_signature(p, out, half);
    buf_puts(out, " {\n");
    print_prologue(&b, out);
    buf_add(out, b.out.data, b.out.size);
    buf_puts(out, "    return GRAPHOPT_STUB_OK;\n}\n\n");
}
