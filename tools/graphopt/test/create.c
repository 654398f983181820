// `graphopt test --new`: turns a dump into a case that expects what graphopt does with it today.
#include "analysis/identity/identity.h"
#include "tools/graphopt/test/suite.h"
#include "write/fx/fx.h"
#include "write/json.h"
#include "write/report.h"

#include <unistd.h>

// A longer output would bury a change, not show it.
enum { LONGEST_OUTPUT = 200 };

static void write_run(Buf *out, const Context *ctx) {
    buf_puts(out, "# RUN:");
    for (uint32_t i = 0; i < ctx->options.settings.count; i++) {
        const Setting *setting = &ctx->options.settings.items[i];
        if (option_find(command_test.options, setting->name) || text_is(setting->name, "graph") ||
            text_is(setting->name, "report"))
            continue;
        buf_printf(out, " --%s", setting->name);
        if (setting->value) {
            buf_putc(out, '=');
            case_quote(out, setting->value);
        }
    }
    buf_putc(out, '\n');
}

static bool has_tags(const Graph *g) {
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
        if (node->tag || node->policy || (node->flags & ~NODE_INFERRED) || node->detail->storage)
            return true;
    return false;
}

// Whether FX text, which is easier to read and edit, says all that the module does.
static bool survives_as_text(Cli *cli, const Module *module, Buf *text) {
    if (module->forward || module->kernels.count || graph_has_marks(module->main) ||
        (module->torch && has_tags(module->main)))
        return false;
    Diags *diags = &cli->ctx->diags;
    uint32_t count = diags->list.count;
    Input input;
    Module *copy;
    bool read =
        input_open(cli->ctx, "case", (Bytes){buf_text(text), text->size}, &input) == STATUS_OK &&
        input.graphs.count == 1 && input_load(&input, 0, &copy) == STATUS_OK;
    diags->list.count = count;
    if (!read)
        return false;
    Digest before = module_identity(module), after = module_identity(copy);
    return before.high == after.high && before.low == after.low;
}

static void write_graph(Cli *cli, Buf *out, const Module *module) {
    fx_write_listing(out, module->main);
    if (survives_as_text(cli, module, out))
        return;
    out->size = 0;
    json_write_module(out, module, false);
}

static void write_diagnostics(Buf *out, const Result *result) {
    const Diags *diags = &result->cli->ctx->diags;
    bool has_error = false;
    for (uint32_t i = 0; i < diags->list.count; i++) {
        const Diagnostic *d = &diags->list.items[i];
        if (!d->code || d->severity == SEVERITY_NOTE)
            continue;
        has_error |= d->severity == SEVERITY_ERROR;
        buf_printf(out, "# %s: %s %.*s\n", d->severity == SEVERITY_ERROR ? "ERROR" : "WARNING",
                   d->code, (int)strcspn(d->message, "\r\n"), d->message);
    }
    if (result->status != (has_error ? STATUS_FINDING : STATUS_OK))
        buf_printf(out, "# STATUS: %d\n", result->status);
}

static uint32_t count_lines(const char *text) {
    uint32_t count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

// In place of a long output, the figures that a regression would raise.
static void write_bounds(Buf *out, const Result *result) {
    static const char *const figures[][2] = {
        {"copies", "kept_bytes"}, {"partition", "saved_bytes"}, {"partition", "recomputed_flops"}};
    Value report = report_build(result->cli->ctx, result->cli->module, result->status, false);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        const Value *v = dict_get(dict_get(&report, figures[i][0]), figures[i][1]);
        if (v && v->kind == VALUE_INT)
            buf_printf(out, "# BOUND: %s.%s <= %lld\n", figures[i][0], figures[i][1],
                       (long long)v->integer);
    }
}

Status case_create(Cli *cli, const char *operand, const char *path) {
    Context *ctx = cli->ctx;
    if (access(path, F_OK) == 0)
        return diag_bad_input(&ctx->diags, (Place){path}, "case-exists",
                              "it exists already: remove it, or refresh it with --update");
    Module *module;
    Status status = cli_load(cli, operand, &module);
    if (status != STATUS_OK)
        return status;
    Buf graph = {.arena = ctx->arena}, draft = {.arena = ctx->arena};
    write_graph(cli, &graph, module);
    write_run(&draft, ctx);
    buf_add(&draft, graph.data, graph.size);
    Case c;
    Result result;
    if (case_parse(ctx->arena, &ctx->diags, path, (Bytes){buf_text(&draft), draft.size}, &c) !=
        STATUS_OK)
        return STATUS_BAD_INPUT;
    if (!case_run(ctx->arena, &c, &c.runs.items[0], &result))
        return diag_bad_input(&ctx->diags, (Place){path}, "cannot-write",
                              "cannot make a temporary file");

    const char *slash = strrchr(path, '/');
    OutputFiles files = {.arena = ctx->arena};
    Buf *out = files_add(&files, slash ? slash + 1 : path);
    bool is_short = count_lines(result.output) <= LONGEST_OUTPUT;
    write_run(out, ctx);
    write_diagnostics(out, &result);
    if (!is_short)
        write_bounds(out, &result);
    buf_add(out, graph.data, graph.size);
    if (is_short && *result.output) {
        buf_putc(out, '\n');
        case_write_output(out, result.output);
    }
    const char *folder = slash ? arena_strndup(ctx->arena, path, (size_t)(slash - path) + 1) : NULL;
    status = files_commit(&files, &ctx->diags, folder);
    if (status == STATUS_OK)
        buf_printf(&cli->out, "wrote %s, which expects exit status %d\n", path, result.status);
    return status;
}
