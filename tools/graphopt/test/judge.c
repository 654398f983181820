#include "tools/graphopt/test/judge.h"

#include "read/decode.h"
#include "rewrite/lower.h"
#include "support/linediff.h"
#include "support/units.h"
#include "tools/graphopt/test/patterns.h"
#include "write/fx/fx.h"
#include "write/json.h"
#include "write/report.h"

#include <math.h>
#include <stdio.h>

enum { DIFF_CONTEXT = 3, MOST_DIAGNOSTICS = 20 };

static void close_file(void *file) {
    fclose(file);
}

static void free_context(void *ctx) {
    context_free(ctx);
}

static const char *beside(Arena *arena, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return name[0] == '/' || !slash
               ? name
               : arena_printf(arena, "%.*s/%s", (int)(slash - path), path, name);
}

// A name for the case's graph. The file has no name of its own, so nothing can leave it behind.
static const char *graph_path(Arena *arena, const Case *c) {
    if (c->input)
        return beside(arena, c->path, c->input);
    FILE *file = tmpfile();
    if (!file)
        return NULL;
    arena_defer(arena, close_file, file);
    if (fwrite(c->graph.data, 1, c->graph.size, file) != c->graph.size || fseek(file, 0, SEEK_SET))
        return NULL;
    return arena_printf(arena, "/dev/fd/%d", fileno(file));
}

// %s is the graph, and %S the case's folder.
static const char *substitute(Arena *arena, const Case *c, const char *word, const char *graph,
                              bool *named) {
    Buf out = {.arena = arena};
    for (; *word; word++) {
        char next = word[0] == '%' ? word[1] : 0;
        if (next == 's' || next == 'S')
            buf_puts(&out, next == 's' ? graph : beside(arena, c->path, "."));
        else
            buf_putc(&out, *word);
        *named |= next == 's';
        word += next == 's' || next == 'S' || next == '%';
    }
    return buf_text(&out);
}

static bool names_command(const RunLine *run) {
    return run->words.count && run->words.items[0][0] != '-' && run->words.items[0][0] != '%';
}

// With no command and no --emit, the output is the listing of each graph that would run.
static const char *shown_output(Arena *arena, const RunLine *run, const RunResult *result) {
    Cli *cli = result->cli;
    if (names_command(run) || option_given(&cli->ctx->options, "emit"))
        return buf_text(&cli->out);
    Buf out = {.arena = arena};
    const Graph *graphs[2];
    uint32_t count =
        cli->module && result->status == STATUS_OK ? module_graphs(cli->module, graphs) : 0;
    for (uint32_t i = 0; i < count; i++)
        fx_write_listing(&out, graphs[i]);
    return buf_text(&out);
}

bool case_run(Arena *arena, const Case *c, const RunLine *run, RunResult *result) {
    const char *graph = graph_path(arena, c);
    Context *ctx = graph ? context_new() : NULL;
    if (!ctx)
        return false;
    arena_defer(arena, free_context, ctx);
    jmp_buf *trap = arena_set_trap(arena, NULL);
    arena_set_trap(arena, trap);
    arena_set_trap(ctx->arena, trap);
    const char **argv = NEW(arena, const char *, run->words.count + 1);
    bool named = false;
    for (uint32_t i = 0; i < run->words.count; i++)
        argv[i] = substitute(arena, c, run->words.items[i], graph, &named);
    argv[run->words.count] = graph;
    result->cli = cli_new(ctx, "graphopt");
    result->cli->in_case = true;
    result->status = cli_run(result->cli, (int)run->words.count + !named, argv);
    result->output = shown_output(arena, run, result);
    for (uint32_t i = 0; !c->input && i < ctx->diags.list.count; i++)
        if (text_is(ctx->diags.list.items[i].place.file, graph))
            ctx->diags.list.items[i].place.file = c->path;
    return true;
}

static bool meets_diagnostic(const Diags *diags, const ExpectedDiagnostic *expected) {
    bool in_group = false;
    for (uint32_t i = 0; i < diags->list.count; i++) {
        const Diagnostic *d = &diags->list.items[i];
        if (d->code)
            in_group = d->severity == expected->severity && text_is(d->code, expected->code);
        if (in_group && strstr(d->message, expected->text))
            return true;
    }
    return false;
}

static void show_diagnostics(const Diags *diags, Buf *report) {
    buf_puts(report, diags->list.count ? "  its diagnostics were:\n" : "  it gave no diagnostic\n");
    for (uint32_t i = 0; i < diags->list.count && i < MOST_DIAGNOSTICS; i++) {
        buf_puts(report, "    ");
        diag_format(report, &diags->list.items[i]);
    }
}

static bool meets_outcome(const Case *c, const RunLine *run, const RunResult *result, Buf *report) {
    const Diags *diags = &result->cli->ctx->diags;
    bool met = result->status == c->status;
    if (!met)
        buf_printf(report, "%s:%u: the exit status is %d, not %d\n", c->path, run->line,
                   result->status, c->status);
    for (uint32_t i = 0; i < c->diagnostics.count; i++) {
        const ExpectedDiagnostic *expected = &c->diagnostics.items[i];
        if (meets_diagnostic(diags, expected))
            continue;
        buf_printf(report, "%s:%u: there is no %s [%s]%s%s\n", c->path, expected->line,
                   severity_name(expected->severity), expected->code,
                   *expected->text ? " that says: " : "", expected->text);
        met = false;
    }
    if (!met)
        show_diagnostics(diags, report);
    return met;
}

// A clone, or a wrapper that still clones what it writes.
static const Node *find_clone(const Module *module) {
    const Graph *graphs[2];
    uint32_t count = module ? module_graphs(module, graphs) : 0;
    for (uint32_t i = 0; i < count; i++) {
        const Graph *g = graph_lower_all(graphs[i]);
        for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
            if (node->op->code == OP_CLONE || node->op->code == OP_AUTO_FUNCTIONALIZED ||
                node->op->code == OP_AUTO_FUNCTIONALIZED_V2)
                return node;
    }
    return NULL;
}

// Follows "passes.0.name". *holder is the last value on the way that exists.
static const Value *follow_path(Arena *arena, const Value *v, const char *path,
                                const Value **holder) {
    while (v && *path) {
        size_t length = strcspn(path, ".");
        int64_t index;
        *holder = v;
        if (value_is_sequence(v) && parse_int(path, length, &index))
            v = index >= 0 && index < v->count ? &v->items[index] : NULL;
        else if (value_is_sequence(v) && text_is(path, "length"))
            v = NEW_COPY(arena, Value, &INT_VALUE(v->count), 1);
        else
            v = dict_get(v, arena_strndup(arena, path, length));
        path += length + (path[length] != 0);
    }
    return v;
}

static unsigned compare_numbers(const Value *v, const char *text) {
    int64_t whole;
    double number;
    bool is_whole = parse_int(text, strlen(text), &whole) || parse_size(text, &whole);
    if (v->kind == VALUE_INT && is_whole && !strchr(text, '.'))
        return v->integer < whole ? ALLOW_LESS : v->integer > whole ? ALLOW_GREATER : ALLOW_EQUAL;
    if (!parse_float(text, strlen(text), &number))
        number = is_whole ? (double)whole : NAN;
    double actual = value_number(v, 0);
    return actual < number    ? ALLOW_LESS
           : actual > number  ? ALLOW_GREATER
           : actual == number ? ALLOW_EQUAL
                              : 0;
}

static bool meets_bound(Arena *arena, const Case *c, const CaseBound *bound,
                        const RunResult *result, Buf *report) {
    Cli *cli = result->cli;
    if (bound->kind == BOUND_NO_CLONES) {
        const Node *clone = find_clone(cli->module);
        if (clone)
            buf_printf(report, "%s:%u: expected no clones, but %s makes one\n", c->path,
                       bound->line, clone->detail->origin ? clone->detail->origin : clone->name);
        return !clone;
    }
    Value tree = report_build(cli->ctx, cli->module, result->status, true);
    const Value *holder = &tree, *v = follow_path(arena, &tree, bound->path, &holder);
    if (!v) {
        buf_printf(report, "%s:%u: the report has no %s", c->path, bound->line, bound->path);
        for (uint32_t i = 0; holder->kind == VALUE_DICT && i < holder->count; i++)
            buf_printf(report, "%s%s", i ? ", " : "; there it has ",
                       value_text(&holder->items[2 * i]));
        buf_putc(report, '\n');
        return false;
    }
    Buf actual = {.arena = arena};
    json_write_plain(&actual, cli->ctx, v, false);
    bool met;
    if (v->kind == VALUE_INT || v->kind == VALUE_FLOAT) {
        met = compare_numbers(v, bound->value) & bound->allowed;
    } else {
        bool same =
            text_is(value_text(v), bound->value) || text_is(buf_text(&actual), bound->value);
        met = bound->allowed == (same ? ALLOW_EQUAL : ALLOW_LESS | ALLOW_GREATER);
    }
    if (!met)
        buf_printf(report, "%s:%u: expected %s, but %s is %s\n", c->path, bound->line, bound->text,
                   bound->path, buf_text(&actual));
    return met;
}

// Without blanks at the ends of lines or empty lines at the end, which editors do not keep.
static const char *tidied(Arena *arena, const char *text) {
    Buf out = {.arena = arena};
    for (;; text++) {
        while ((*text == '\n' || !*text) && out.size &&
               strchr(*text ? " \t" : " \t\n", out.data[out.size - 1]))
            out.size--;
        if (!*text)
            break;
        buf_putc(&out, *text);
    }
    if (out.size)
        buf_putc(&out, '\n');
    return buf_text(&out);
}

static bool meets_output(Arena *arena, const Case *c, const char *output, Buf *report) {
    const char *expected = tidied(arena, c->output), *actual = tidied(arena, output);
    if (text_is(expected, actual))
        return true;
    buf_printf(report, "%s:%u: the output differs (- expected, + actual); --update accepts it\n",
               c->path, c->output_line);
    linediff_write(report, expected, actual, DIFF_CONTEXT);
    return false;
}

static bool meets_all_but_output(Arena *arena, const Case *c, const RunLine *run,
                                 const RunResult *result, Buf *report) {
    if (!meets_outcome(c, run, result, report))
        return false;
    bool met = patterns_match(arena, c, result->output, report);
    for (uint32_t i = 0; i < c->bounds.count; i++)
        met &= meets_bound(arena, c, &c->bounds.items[i], result, report);
    return met;
}

static CaseVerdict report_malformed(const Diags *diags, Buf *report) {
    for (uint32_t i = 0; i < diags->list.count; i++)
        diag_format(report, &diags->list.items[i]);
    return CASE_MALFORMED;
}

static CaseVerdict rewrite_case(Arena *arena, const Case *c, Bytes text, Buf *report) {
    OutputFiles files = {.arena = arena};
    Diags diags = {.arena = arena};
    case_replace_output(files_add(&files, c->path), text, c->output);
    return files_commit(&files, &diags, NULL) == STATUS_OK ? CASE_UPDATED
                                                           : report_malformed(&diags, report);
}

// Why the RUN line was not run, if it asks for what no case may do.
static const char *refusal(const RunResult *result) {
    const Diags *diags = &result->cli->ctx->diags;
    bool refused = diags->list.count && text_is(diags->list.items[0].code, "bad-case");
    return refused ? diags->list.items[0].message : NULL;
}

CaseVerdict case_judge(Arena *arena, const char *path, bool update, Buf *report) {
    Diags diags = {.arena = arena};
    Bytes text;
    Case c;
    if (file_read(arena, &diags, path, &text) != STATUS_OK ||
        decode(arena, &diags, path, &text) != STATUS_OK ||
        case_parse(arena, &diags, path, text, &c) != STATUS_OK)
        return report_malformed(&diags, report);
    bool stale = false;
    for (uint32_t i = 0; i < c.runs.count; i++) {
        const RunLine *run = &c.runs.items[i];
        RunResult result = {0};
        if (!case_run(arena, &c, run, &result))
            diag_bad_input(&diags, (Place){path}, "cannot-write", "cannot make a temporary file");
        else if (refusal(&result))
            diag_bad_input(&diags, (Place){path, run->line, 1}, "bad-case", "%s", refusal(&result));
        if (!result.cli || refusal(&result))
            return report_malformed(&diags, report);
        bool met = meets_all_but_output(arena, &c, run, &result, report);
        if (met && c.output && update && i == 0) {
            stale = !text_is(tidied(arena, c.output), tidied(arena, result.output));
            c.output = tidied(arena, result.output);
        }
        if (c.output && result.status == c.status)
            met &= meets_output(arena, &c, result.output, report);
        if (!met) {
            buf_printf(report, "  when run with: %s\n", run->text);
            return CASE_FAILED;
        }
    }
    return stale ? rewrite_case(arena, &c, text, report) : CASE_PASSED;
}
