// --emit=cuda: C that runs a graph's kernels through the CUDA runtime. docs/cuda.md describes it.
#include "write/emit.h"
#include "rewrite/lower.h"
#include "support/units.h"
#include "write/cuda/print.h"

enum { MOST_ERRORS = 10, LONGEST_PREFIX = 64 };

void unsupported(StubProgram *p, const Graph *g, NodeId id, const char *format, ...) {
    const Node *node = &g->nodes[id];
    if (node == p->last_refused || p->errors >= MOST_ERRORS)
        return;
    p->errors++;
    p->last_refused = node;
    Buf why = {.arena = p->arena};
    va_list args;
    va_start(args, format);
    buf_vprintf(&why, format, args);
    va_end(args);
    node_diag(g, id, SEVERITY_ERROR, "cuda-unsupported", "cannot write CUDA stubs for %s: %s",
              node->name, buf_text(&why));
}

static bool is_prefix(const char *text) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    const char *first = *text ? strchr(letters, *text) : NULL;
    return first && first < strchr(letters, '_') && !text[strspn(text, letters)] &&
           strlen(text) <= LONGEST_PREFIX && !text_is(text, "go") && !text_is(text, "v") &&
           !text_is(text, "graphopt");
}

static void plan(StubProgram *p) {
    const Graph *graphs[2];
    p->n_halves = module_graphs(p->module, graphs);
    for (uint32_t h = 0; h < p->n_halves; h++)
        p->halves[h] = (StubGraph){.name = p->n_halves == 1 ? "run"
                                           : h              ? "backward"
                                                            : "forward",
                                   .graph = graph_lower_all(graphs[h]),
                                   .start = h ? p->halves[0].graph->count : 0};
    find_sizes(p);
    for (StubGraph *half = p->halves; half < p->halves + p->n_halves; half++) {
        find_tensors(p, half);
        if (p->errors)
            return;
        bind_inputs(p, half);
        find_steps(p, half);
        bind_outputs(p, half);
    }
    if (!p->errors)
        plan_workspace(p);
    if (!p->errors && p->module->fused)
        check_limit(p);
}

static void note_assumptions(const StubProgram *p) {
    Place place = {p->module->path};
    if (p->assumed)
        diag(&p->ctx->diags, SEVERITY_WARNING, place, "cuda-assumed-strides",
             "%s tensors have no strides in the input; the stubs make them contiguous",
             format_count(p->assumed).text);
    for (uint32_t i = 0; p->module->fused && i < p->callbacks.count; i++)
        diag(&p->ctx->diags, SEVERITY_WARNING, place, "cuda-callback",
             "%s has no form in C; set `callbacks.%s`", p->callbacks.items[i].op,
             p->callbacks.items[i].member);
    if (p->uncompiled)
        diag(&p->ctx->diags, SEVERITY_NOTE, place, "cuda-uncompiled-kernel",
             "%s Triton launches are callbacks; to embed their kernels, first run "
             "`python -m graphopt.aot`",
             format_count(p->uncompiled).text);
}

static Status write_stubs(StubProgram *p, OutputFiles *files) {
    if (!is_prefix(p->prefix))
        return diag_bad_input(&p->ctx->diags, NOWHERE, "bad-option",
                              "--cuda-name must be a C identifier that starts with a letter, other "
                              "than go, v and graphopt");
    find_launchers(p);
    if (p->errors)
        return STATUS_BAD_INPUT;
    plan(p);
    if (!p->errors)
        print_source(p, files_add(files, arena_printf(files->arena, "%s.c", p->prefix)));
    if (p->errors)
        return STATUS_FINDING;
    print_header(p, files_add(files, arena_printf(files->arena, "%s.h", p->prefix)));
    for (uint32_t i = 0; i < N_LIBRARIES; i++) {
        const char *name = arena_printf(files->arena, "%s_%s.c", p->prefix, stub_libraries[i].name);
        if (p->uses_library[i])
            print_library(p, files_add(files, name), i);
    }
    report_workspace(p);
    note_assumptions(p);
    return STATUS_OK;
}

static Status emit(Module *module, OutputFiles *files) {
    Context *ctx = module->ctx;
    StubProgram p = {.module = module,
                     .ctx = ctx,
                     .arena = arena_new(ctx->arena),
                     .prefix = option_text(&ctx->options, "cuda-name", "graph"),
                     .retain_saved = option_flag(&ctx->options, "cuda-retain-saved", false),
                     .workspace_outputs =
                         option_flag(&ctx->options, "cuda-workspace-outputs", false)};
    p.callback_names = p.launcher_names = (CNames){ctx, p.arena, p.prefix};
    Status status = write_stubs(&p, files);
    arena_free(p.arena);
    return status;
}

static const OptionSpec options[] = {
    {"cuda-name", OPTION_TEXT, "NAME", "the stubs' file name and prefix (default: graph)"},
    {"cuda-arch", OPTION_TEXT, "sm_90",
     "which compiled architecture to embed (default: the first)"},
    {"cuda-retain-saved", OPTION_FLAG, NULL,
     "keep saved values, so that the backward can run again"},
    {"cuda-workspace-outputs", OPTION_FLAG, NULL,
     "put outputs in the workspace too, so that gradients reuse its memory"},
    {0},
};

const Emitter emit_cuda = {
    .name = "cuda",
    .summary = "C launch stubs for the CUDA runtime: graph.c and graph.h",
    .options = options,
    .emit = emit,
};
