// `graphopt reduce`: shrinks a graph while the same failure persists. It tries each kind of cut on
// ever smaller runs of the graph, as delta debugging does, until none makes it smaller.
#include "support/units.h"
#include "tools/graphopt/io.h"
#include "tools/graphopt/reduce/cut.h"
#include "tools/graphopt/reduce/failure.h"
#include "tools/graphopt/reduce/script.h"

#include <stdio.h>
#include <unistd.h>

typedef struct Reduction {
    Failure failure;
    const Graph *g;
    bool quiet, on_terminal;
    uint32_t shown; // the size when progress was last shown
} Reduction;

// A terminal sees every step on one line. A log gets a line each time the graph has halved.
static void show_progress(Reduction *r) {
    if (r->quiet || (!r->on_terminal && r->g->count > r->shown / 2))
        return;
    r->shown = r->g->count;
    fprintf(stderr, "%s%s nodes after %s trials%s", r->on_terminal ? "\r\033[K" : "",
            format_count(r->g->count).text, format_count(r->failure.trials).text,
            r->on_terminal ? "" : "\n");
}

static bool try_cut(Reduction *r, CutKind cut, const uint32_t *chosen, uint32_t count) {
    Arena *scratch = arena_new(r->g->ctx->arena);
    Graph *candidate = cut_apply(scratch, r->g, cut, chosen, count);
    arena_free(scratch);
    bool kept = graph_is_smaller(candidate, r->g) && failure_persists(&r->failure, candidate);
    if (kept)
        r->g = candidate;
    else
        graph_free(candidate);
    show_progress(r);
    return kept;
}

// Tries each run of a `parts`th of the candidates, from the last. Returns how long the runs were.
static uint32_t sweep(Reduction *r, CutKind cut, uint32_t parts) {
    Arena *arena = arena_new(r->g->ctx->arena);
    U32Vec items = cut_candidates(arena, r->g, cut);
    uint32_t run = items.count / parts + (items.count % parts != 0);
    for (uint32_t end = items.count; end > 0 && !r->failure.interrupted;) {
        uint32_t start = end > run ? end - run : 0;
        if (try_cut(r, cut, items.items + start, end - start)) {
            arena_free(arena);
            arena = arena_new(r->g->ctx->arena);
            items = cut_candidates(arena, r->g, cut);
        }
        end = start < items.count ? start : items.count;
    }
    arena_free(arena);
    return run;
}

static void shrink(Reduction *r) {
    for (uint32_t parts = 1; !r->failure.interrupted;) {
        const Graph *before = r->g;
        uint32_t longest = 0;
        for (CutKind cut = 0; cut < CUT_KINDS; cut++) {
            uint32_t run = sweep(r, cut, parts);
            longest = run > longest ? run : longest;
        }
        if (r->g == before && longest <= 1)
            return;
        // A graph that has just halved is worth the same long runs again.
        if (r->g->count > before->count / 2 && longest > 1)
            parts *= 2;
    }
}

static Status write_result(Cli *cli, Module *module, const Formats *formats, const char *kernels) {
    Formats others = {0};
    for (uint32_t i = 0; i < formats->count; i++)
        if (formats->items[i] != &emit_fx)
            VEC_PUSH(cli->ctx->arena, others, formats->items[i]);
    const char *folder = cli_directory(cli);
    Status status = cli_emit_into(cli, module, &others, folder);
    cli->emitted = true;
    if (status == STATUS_OK && others.count != formats->count)
        script_write(
            folder ? files_add(&cli->files, arena_printf(cli->ctx->arena, "%s/graph.py", folder))
                   : &cli->out,
            module->main, kernels);
    return status;
}

static void report_result(Cli *cli, const Reduction *r, uint32_t original) {
    Context *ctx = cli->ctx;
    Value section = EMPTY_DICT;
    dict_put(ctx, &section, "failure", string_value(ctx, r->failure.wanted.words));
    dict_put(ctx, &section, "nodes_before", INT_VALUE(original));
    dict_put(ctx, &section, "nodes_after", INT_VALUE(r->g->count));
    dict_put(ctx, &section, "trials", INT_VALUE(r->failure.trials));
    dict_put(ctx, &section, "interrupted", BOOL_VALUE(r->failure.interrupted));
    dict_put(ctx, &cli->module->figures, "reduce", section);
    buf_printf(&cli->summary, "%sreduced from %s to %s nodes in %s trials\n",
               r->failure.interrupted ? "interrupted: " : "", format_count(original).text,
               format_count(r->g->count).text, format_count(r->failure.trials).text);
}

static void announce(const Reduction *r, Arena *arena) {
    Buf line = {.arena = arena};
    buf_printable(&line, r->failure.wanted.words);
    if (!r->quiet)
        fprintf(stderr, "keeping: %s\n", buf_text(&line));
}

// Only on request, since it is code from the dump.
static Status find_kernels(Cli *cli, const Module *module, const Formats *formats,
                           const char **kernels) {
    Context *ctx = cli->ctx;
    *kernels = NULL;
    if (!option_flag(&ctx->options, "dump-kernels", false))
        return STATUS_OK;
    if (!formats_have(formats, emit_fx.name))
        return diag_bad_input(&ctx->diags, NOWHERE, "no-kernels", "--dump-kernels needs --emit=fx");
    Bytes dump;
    Status status = file_read(ctx->arena, &ctx->diags, module->path, &dump);
    if (status != STATUS_OK)
        return status;
    *kernels = script_find_kernels(ctx->arena, dump, graph_output(module->main)->line);
    return *kernels ? STATUS_OK
                    : diag_bad_input(&ctx->diags, (Place){module->path}, "no-kernels",
                                     "it defines no Triton kernel as an fx_graph_runnable.py does; "
                                     "a captured graph's kernels come along without this option");
}

static Status run(Cli *cli) {
    Context *ctx = cli->ctx;
    Module *module;
    Formats formats;
    Status status = cli_formats(cli, "json", &formats);
    if (status == STATUS_OK)
        status = cli_load(cli, cli->operands.items[0], &module);
    const char *kernels = NULL;
    if (status == STATUS_OK)
        status = find_kernels(cli, module, &formats, &kernels);
    if (status != STATUS_OK)
        return status;
    Arena *arena = arena_new(ctx->arena);
    Reduction r = {.failure = {.kernels = kernels},
                   .g = module->main,
                   .quiet = option_flag(&ctx->options, "quiet", false),
                   .on_terminal = isatty(STDERR_FILENO),
                   .shown = module->main->count};
    bool as_script = formats.count && formats.items[0] == &emit_fx;
    status = failure_begin(&r.failure, cli, module, as_script, arena);
    if (status == STATUS_OK) {
        announce(&r, arena);
        shrink(&r);
        if (r.on_terminal && !r.quiet)
            fputs("\r\033[K", stderr);
        cli->module = module_around(module, r.g);
        report_result(cli, &r, module->main->count);
        status = write_result(cli, cli->module, &formats, kernels);
    }
    arena_free(arena);
    return status;
}

static const OptionSpec options[] = {
    {"code", OPTION_TEXT, "CODE", "the diagnostic of --passes to keep (default: the first error)"},
    {"command", OPTION_TEXT, "COMMAND",
     "keep what this shell command does; %s is the graph's file"},
    {"dump-kernels", OPTION_FLAG, NULL,
     "copy the dump's Triton kernels, unchecked, into the --emit=fx script"},
    {"match", OPTION_TEXT, "REGEX", "what the diagnostic, or the command's output, must hold"},
    {"timeout", OPTION_INT, "SECONDS",
     "end a trial that takes longer (default: ten times the first)"},
    {0},
};

const Command command_reduce = {
    .name = "reduce",
    .usage = "(--passes=LIST | --command=COMMAND) INPUT",
    .summary = "shrink a graph while the same failure persists",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
