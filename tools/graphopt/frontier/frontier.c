// graphopt frontier: memory against recomputation, as a table, JSON or a plot.
#include "passes/partition/limits/frontier.h"

#include "tools/graphopt/each.h"
#include "tools/graphopt/frontier/step.h"
#include "write/json.h"

typedef enum FrontierFormat { FORMAT_TABLE, FORMAT_JSON, FORMAT_SVG, FORMATS } FrontierFormat;

static const char *const format_names[FORMATS] = {"table", "json", "svg"};
static const char *const file_names[FORMATS] = {"frontier.txt", "frontier.json", "frontier.svg"};

static Status read_formats(const Cli *cli, bool wanted[FORMATS]) {
    Context *ctx = cli->ctx;
    const char *list = cli_list(cli, "emit", cli->output ? "table,json,svg" : "table");
    if (!cli->output && strchr(list, ','))
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-usage",
                              "--emit=%s makes several files: give -o DIR", list);
    for (const char *word = list;; word++) {
        size_t length = strcspn(word, ",");
        const char *name = arena_strndup(ctx->arena, word, length);
        FrontierFormat format = 0;
        while (format < FORMATS && !text_is(name, format_names[format]))
            format++;
        if (format == FORMATS)
            return diag_bad_input(&ctx->diags, NOWHERE, "bad-usage",
                                  "frontier cannot emit \"%s\"; it has table, json and svg", name);
        wanted[format] = true;
        word += length;
        if (!*word)
            return STATUS_OK;
    }
}

static void add_partition(Pipeline *pipeline) {
    for (uint32_t i = 0; i < pipeline->steps.count; i++)
        if (pipeline->steps.items[i].pass == &pass_partition)
            return;
    Arena *arena = pipeline->ctx->arena;
    VEC_PUSH(arena, pipeline->steps, (PipelineStep){&pass_partition, {.arena = arena}});
}

static void write_calls(Buf *out, const Value *graphs) {
    long long calls = 0;
    for (uint32_t i = 0; i < graphs->count; i++)
        calls += value_int(dict_get(&graphs->items[i], "calls"), 0);
    buf_printf(out, "a step of %lld call%s of %u graph%s\n", calls, calls == 1 ? "" : "s",
               graphs->count, graphs->count == 1 ? "" : "s");
}

static void write_frontier(Cli *cli, const Value *frontier, const char *directory,
                           const bool *wanted) {
    Context *ctx = cli->ctx;
    for (FrontierFormat format = 0; format < FORMATS; format++) {
        if (!wanted[format])
            continue;
        Buf *out = &cli->out;
        if (directory)
            out = files_add(&cli->files,
                            arena_printf(ctx->arena, "%s/%s", directory, file_names[format]));
        if (format == FORMAT_TABLE && dict_get(frontier, "graphs"))
            write_calls(out, dict_get(frontier, "graphs"));
        if (format == FORMAT_TABLE)
            frontier_write_table(out, frontier);
        else if (format == FORMAT_SVG)
            frontier_write_svg(out, frontier);
        else
            json_write_plain(out, ctx, frontier, true);
    }
}

static Status show_frontier(Cli *cli, const Input *input, uint32_t index, const char *directory,
                            void *formats) {
    Context *ctx = cli->ctx;
    const bool *wanted = formats;
    Status status = input_load(input, index, &cli->module);
    if (status != STATUS_OK)
        return status;
    Module *module = cli->module;
    status = pipeline_run(cli->pipeline, module);
    if (status != STATUS_OK)
        return status;
    const Value *frontier = dict_get(&module->figures, "frontier");
    if (!frontier)
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-usage",
                              "the passes ran with frontier=false, so there is none to show");
    if (!directory && wanted[FORMAT_TABLE])
        cli_title(cli, &cli->out, input, index);
    write_frontier(cli, frontier, directory, wanted);
    return STATUS_OK;
}

static Status run(Cli *cli) {
    Context *ctx = cli->ctx;
    bool wanted[FORMATS] = {0};
    Status status = read_formats(cli, wanted);
    if (status == STATUS_OK)
        status = option_set(&ctx->options, &ctx->diags, pipeline_find_option("frontier"), NULL);
    add_partition(cli->pipeline);
    const char *operand = cli->operands.items[0];
    Value step = NONE_VALUE;
    if (status == STATUS_OK && input_is_folder(operand) && !option_given(&ctx->options, "graph"))
        status = step_frontier(cli, operand, &step);
    if (status == STATUS_OK && step.kind == VALUE_NONE)
        return cli_each(cli, operand, CHOOSE_JOINTS, show_frontier, wanted);
    if (status == STATUS_OK)
        write_frontier(cli, &step, cli->output, wanted);
    return status;
}

const Command command_frontier = {
    .name = "frontier",
    .usage = "[--emit=table|json|svg] [-o DIR] INPUT",
    .summary = "show memory against recomputation, at every worthwhile point",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
