// The main command: read a graph, run the passes, write the result.
#include "tools/graphopt/io.h"

#include "pipeline/trace.h"
#include "support/units.h"
#include "write/report.h"

static Status optimize_graph(Cli *cli, const Input *input, uint32_t index, const Formats *formats,
                             const char *directory, double start) {
    Module *module;
    Status status = input_load(input, index, &module);
    if (status != STATUS_OK)
        return status;
    cli->module = module;
    trace_time(cli->pipeline, "read", clock_seconds() - start);
    status = pipeline_run(cli->pipeline, module);
    // A picture is most wanted when there is a finding, and it claims nothing of a rewrite.
    Formats wanted = {0};
    for (uint32_t i = 0; i < formats->count; i++)
        if (status == STATUS_OK || (status == STATUS_FINDING && !cli->pipeline->culprit &&
                                    !emitter_find(library_emitters, formats->items[i]->name)))
            VEC_PUSH(cli->ctx->arena, wanted, formats->items[i]);
    start = clock_seconds();
    Status written = cli_emit_into(cli, module, &wanted, directory);
    trace_time(cli->pipeline, "emit", clock_seconds() - start);
    if (status == STATUS_OK && written == STATUS_OK)
        summary_write(&cli->summary, module);
    return written == STATUS_OK ? status : written;
}

// Each graph goes into a directory of its own, named by its number.
static Status optimize_all(Cli *cli, const Input *input, const Formats *formats) {
    Status worst = STATUS_OK;
    Diags *diags = &cli->ctx->diags;
    for (uint32_t i = 0; i < input->graphs.count; i++) {
        const char *directory = cli_directory(cli);
        directory = directory ? arena_printf(cli->ctx->arena, "%s/%u", directory, i + 1) : NULL;
        cli->module = NULL;
        // A graph's page shows only its own diagnostics.
        Diags all = *diags;
        *diags = (Diags){.arena = all.arena};
        Status status = optimize_graph(cli, input, i, formats, directory, clock_seconds());
        for (uint32_t own = 0; own < diags->list.count; own++)
            VEC_PUSH(all.arena, all.list, diags->list.items[own]);
        *diags = all;
        VEC_PUSH(cli->ctx->arena, cli->modules, (GraphResult){cli->module, status});
        worst = worst == STATUS_OK || status == STATUS_BAD_INPUT ? status : worst;
    }
    cli->module = NULL;
    return worst;
}

// The one pass that has this option; NULL if none has, or several share it.
static const Pass *owner_of(const char *option) {
    const Pass *owner = NULL;
    uint32_t count = 0;
    for (const Pass *const *pass = pass_table; *pass; pass++)
        if (option_find((*pass)->options, option))
            owner = *pass, count++;
    return count == 1 ? owner : NULL;
}

// Without this, `--max-peak=1GiB in.json` would seem to have met its limit.
static void warn_of_idle_options(Cli *cli) {
    const Options *options = &cli->ctx->options;
    for (uint32_t i = 0; i < options->settings.count; i++) {
        const char *name = options->settings.items[i].name;
        const Pass *idle = owner_of(name);
        for (uint32_t step = 0; step < cli->pipeline->steps.count; step++)
            idle = cli->pipeline->steps.items[step].pass == idle ? NULL : idle;
        if (idle)
            diag(&cli->ctx->diags, SEVERITY_WARNING, NOWHERE, "idle-option",
                 "--%s has no effect, since --passes does not have '%s'", name, idle->name);
    }
}

static Status run(Cli *cli) {
    Context *ctx = cli->ctx;
    double start = clock_seconds();
    Formats formats;
    Input input;
    uint32_t index;
    Status status = cli_formats(cli, "json", &formats);
    if (status == STATUS_OK)
        status = cli_open(cli, cli->operands.items[0], &input, &index);
    if (status != STATUS_OK)
        return status;
    warn_of_idle_options(cli);
    // The page plots the frontier, which only the partitioner can work out.
    const OptionSpec *frontier = pipeline_find_option("frontier");
    if (frontier && formats_have(&formats, "html") && !option_given(&ctx->options, "frontier"))
        option_set(&ctx->options, &ctx->diags, frontier, NULL);
    bool withheld = cli->out_is_terminal && !cli->output;
    formats.count = withheld ? 0 : formats.count;

    if (index == UINT32_MAX && option_given(&ctx->options, "graph"))
        status = optimize_all(cli, &input, &formats);
    else if (index != UINT32_MAX || (status = input_choose(&input, &index)) == STATUS_OK)
        status = optimize_graph(cli, &input, index, &formats, cli_directory(cli), start);

    if (status == STATUS_OK && withheld)
        buf_puts(&cli->summary, "  nothing written: give -o DIR, or -o - to print the result\n");
    for (uint32_t i = 0, count = cli->files.list.count; status != STATUS_BAD_INPUT && i < count;
         i++)
        buf_printf(&cli->summary, "%s%s%s", i ? ", " : "  wrote: ", cli->files.list.items[i]->name,
                   i + 1 == count ? "\n" : "");
    return status;
}

const Command command_optimize = {
    "",
    "[--passes=LIST] [OPTIONS] INPUT",
    "Optimize, check and partition PyTorch's training graphs.",
    NULL,
    1,
    1,
    run,
};
