// `graphopt diff`: shows how two graphs differ, in the names of the first.
#include "write/diff.h"

#include "draw/compare.h"
#include "support/arith.h"
#include "support/units.h"
#include "tools/graphopt/io.h"

static void report_totals(Cli *cli, const GraphDiff *total) {
    const struct {
        const char *name;
        uint32_t count;
    } figures[] = {{"changed", total->edited},
                   {"added", total->added},
                   {"removed", total->removed},
                   {"moved", total->moved},
                   {"same", total->same}};
    Value section = EMPTY_DICT;
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        dict_put(cli->ctx, &section, figures[i].name, INT_VALUE(figures[i].count));
        buf_printf(&cli->summary, "%s%s %s",
                   i ? ", " : "nodes: ", format_count(figures[i].count).text, figures[i].name);
    }
    buf_putc(&cli->summary, '\n');
    dict_put(cli->ctx, &cli->module->figures, "diff", section);
}

static Status run(Cli *cli) {
    Module *modules[2];
    for (uint32_t side = 0; side < 2; side++) {
        Status status = load_for_comparison(cli, side, false, &modules[side]);
        if (status == STATUS_OK && cli->pipeline->steps.count)
            status = pipeline_run(cli->pipeline, modules[side]);
        if (status != STATUS_OK)
            return status;
    }
    int64_t context = option_int(&cli->ctx->options, "context", DIFF_CONTEXT);
    size_t start = cli->out.size;
    GraphDiff total = diff_write(&cli->out, (const Module *const *)modules, cli->operands.items,
                                 (uint32_t)min_i64(context, INT32_MAX));
    report_totals(cli, &total);
    bool differ = cli->out.size > start;
    ComparedModules both = {modules[0], modules[1], NULL,
                            differ ? "The graphs differ" : "The graphs are the same"};
    Status status = cli_emit_comparison(cli, &both);
    return status == STATUS_OK && differ ? STATUS_FINDING : status;
}

static const OptionSpec options[] = {
    {"context", OPTION_INT, "N", "how many unchanged nodes to show around a change (default: 2)"},
    {0},
};

const Command command_diff = {
    .name = "diff",
    .usage = "A B",
    .summary = "show how two graphs differ, ignoring names",
    .options = options,
    .least_operands = 2,
    .most_operands = 2,
    .run = run,
};
