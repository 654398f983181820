// The main command: read a graph, run the passes, write the result.
#include "tools/graphopt/each.h"
#include "tools/graphopt/index.h"
#include "tools/graphopt/io.h"

#include "pipeline/trace.h"
#include "support/units.h"
#include "write/report.h"

typedef struct OptimizeJob {
    Formats formats;
    double start; // of reading the next graph
} OptimizeJob;

// The page plots the frontier, which only the partitioner can work out. Of a whole run, only the
// joint graphs are partitioned.
static Status run_passes(Cli *cli, Module *module, bool for_page) {
    Context *ctx = cli->ctx;
    Pipeline *pipeline = cli->pipeline, whole = *pipeline;
    uint32_t n_settings = ctx->options.settings.count;
    bool is_joint = module->main->kind == GRAPH_JOINT && !module->forward;
    if (for_page && is_joint && !option_given(&ctx->options, "frontier"))
        option_set(&ctx->options, &ctx->diags, pipeline_find_option("frontier"), NULL);
    if (cli->run && !is_joint) {
        memset(&pipeline->steps, 0, sizeof pipeline->steps);
        for (uint32_t i = 0; i < whole.steps.count; i++)
            if (whole.steps.items[i].pass != &pass_partition)
                VEC_PUSH(ctx->arena, pipeline->steps, whole.steps.items[i]);
    }
    Status status = pipeline_run(pipeline, module);
    pipeline->steps = whole.steps;
    ctx->options.settings.count = n_settings;
    return status;
}

static Status optimize_graph(Cli *cli, const Input *input, uint32_t index, const char *directory,
                             void *state) {
    OptimizeJob *job = state;
    const Formats *formats = &job->formats;
    Module *module;
    Status status = input_load(input, index, &module);
    if (status != STATUS_OK)
        return status;
    cli->module = module;
    trace_time(cli->pipeline, "read", clock_seconds() - job->start);
    status = run_passes(cli, module, formats_have(formats, "html"));
    // A picture is most wanted when there is a finding, and it claims nothing of a rewrite.
    Formats wanted = {0};
    for (uint32_t i = 0; i < formats->count; i++)
        if (status == STATUS_OK || (status == STATUS_FINDING && !cli->pipeline->culprit &&
                                    !emitter_find(library_emitters, formats->items[i]->name)))
            VEC_PUSH(cli->ctx->arena, wanted, formats->items[i]);
    double start = clock_seconds();
    Status written = cli_emit_into(cli, module, &wanted, directory);
    trace_time(cli->pipeline, "emit", clock_seconds() - start);
    job->start = clock_seconds();
    if (status == STATUS_OK && written == STATUS_OK)
        summary_write(&cli->summary, module);
    return written == STATUS_OK ? status : written;
}

// A log that ends in a crash has a last graph that is cut short. The pages of the others still
// count.
static void add_index(Cli *cli) {
#ifdef GRAPHOPT_DRAW
    const char *directory = cli_directory(cli);
    if (!cli->run || !directory || !cli->files.list.count)
        return;
    index_write(files_add(&cli->files, arena_printf(cli->ctx->arena, "%s/index.html", directory)),
                cli);
    cli->partial = true;
#else
    (void)cli;
#endif
}

static Status run(Cli *cli) {
    OptimizeJob job = {.start = clock_seconds()};
    Status status = cli_formats(cli, "json", &job.formats);
    if (status != STATUS_OK)
        return status;
    bool withheld = cli->out_is_terminal && !cli->output;
    bool pages = formats_have(&job.formats, "html") && cli_directory(cli);
    job.formats.count = withheld ? 0 : job.formats.count;
    status = cli_each(cli, cli->operands.items[0], pages ? CHOOSE_ALL : CHOOSE_ONE, optimize_graph,
                      &job);
    if (pages)
        add_index(cli);
    if (status == STATUS_OK && withheld)
        buf_puts(&cli->summary, "  nothing written: give -o DIR, or -o - to print the result\n");
    uint32_t count = cli->files.list.count;
    for (uint32_t i = cli->partial ? count - 1 : 0; i < count; i++)
        buf_printf(&cli->summary, "%s%s%s",
                   i && !cli->partial ? ", " : "  wrote: ", cli->files.list.items[i]->name,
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
