// `graphopt test --new`: turns a dump into a case that expects what graphopt does with it today.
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
        Setting *setting = &ctx->options.settings.items[i];
        if (option_find(command_test.options, setting->name) || text_is(setting->name, "graph") ||
            text_is(setting->name, "report"))
            continue;
        buf_printf(out, " --%s", setting->name);
        if (setting->value) {
            buf_putc(out, '=');
            case_quote(out, option_read(setting));
        }
    }
    buf_putc(out, '\n');
}

// What FX text has no place for, and a pass may act on.
static bool needs_json(const Module *module) {
    const Graph *g = module->main;
    if (module->forward || module->kernels.count || graph_has_marks(g))
        return true;
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        bool starts_late = node->op->code == OP_INPUT && type_is_tensor(node->type) &&
                           node->type->offset != 0 && node->type->offset != DIM_UNKNOWN;
        if (node->tag || node->policy || (node->flags & ~(NODE_INFERRED | NODE_TOKEN)) ||
            node->detail->storage || node->detail->data || starts_late)
            return true;
    }
    return false;
}

// A graph, and what the options do to it.
typedef struct Draft {
    Buf graph;
    RunResult result;
} Draft;

static Status run_draft(Context *ctx, const char *path, Draft *draft) {
    Buf text = {.arena = ctx->arena};
    write_run(&text, ctx);
    buf_add(&text, draft->graph.data, draft->graph.size);
    Case c;
    if (case_parse(ctx->arena, &ctx->diags, path, (Bytes){buf_text(&text), text.size}, &c))
        return STATUS_BAD_INPUT;
    if (!case_run(ctx->arena, &c, &c.runs.items[0], &draft->result))
        return diag_bad_input(&ctx->diags, (Place){path}, "cannot-write",
                              "cannot make a temporary file");
    return STATUS_OK;
}

// Those above notes. Text has no source lines, which they may quote, so only their codes count.
static const char *diagnostic_codes(Arena *arena, const RunResult *result) {
    const Diags *diags = &result->cli->ctx->diags;
    Buf codes = {.arena = arena};
    for (uint32_t i = 0; i < diags->list.count; i++)
        if (diags->list.items[i].code && diags->list.items[i].severity != SEVERITY_NOTE)
            buf_printf(&codes, "%s ", diags->list.items[i].code);
    return buf_text(&codes);
}

// FX text, which is easier to read and edit, if it is treated just as the JSON is.
static Status choose_draft(Context *ctx, const char *path, const Module *module, Draft *chosen) {
    Draft text = {.graph.arena = ctx->arena};
    *chosen = text;
    json_write_module(&chosen->graph, module);
    Status status = run_draft(ctx, path, chosen);
    if (status != STATUS_OK || needs_json(module))
        return status;
    const Graph *g = module->main;
    buf_printf(&text.graph, "# graphopt: kind=%s", graph_kind_name(g->kind));
    if (g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD)
        buf_printf(&text.graph, " num_fwd_outputs=%u", g->num_fwd_outputs);
    buf_putc(&text.graph, '\n');
    fx_write_listing(&text.graph, g);
    status = run_draft(ctx, path, &text);
    if (status == STATUS_OK && text.result.status == chosen->result.status &&
        text_is(text.result.output, chosen->result.output) &&
        text_is(diagnostic_codes(ctx->arena, &text.result),
                diagnostic_codes(ctx->arena, &chosen->result)))
        *chosen = text;
    return status;
}

static void write_diagnostics(Buf *out, const RunResult *result) {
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
static void write_bounds(Buf *out, const RunResult *result) {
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
    Draft draft;
    if ((status = choose_draft(ctx, path, module, &draft)) != STATUS_OK)
        return status;
    RunResult result = draft.result;
    const char *slash = strrchr(path, '/');
    OutputFiles files = {.arena = ctx->arena};
    Buf *out = files_add(&files, slash ? slash + 1 : path);
    bool is_short = count_lines(result.output) <= LONGEST_OUTPUT;
    write_run(out, ctx);
    write_diagnostics(out, &result);
    if (!is_short)
        write_bounds(out, &result);
    buf_add(out, draft.graph.data, draft.graph.size);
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
