// `graphopt hash`: prints a graph's cache key.
#include "check/identity.h"
#include "tools/graphopt/command.h"

static Status print_key(Cli *cli, Module *module) {
    Status status = cli->pipeline->steps.count ? pipeline_run(cli->pipeline, module) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    char key[DIGEST_TEXT_SIZE];
    digest_text(module_identity(module), key);
    dict_put(cli->ctx, &module->figures, "hash", string_value(cli->ctx, key));
    buf_printf(&cli->out, "%s\n", key);
    return STATUS_OK;
}

static Status run(Cli *cli) {
    Input input;
    uint32_t index = UINT32_MAX;
    Status status = cli_open(cli, cli->operands.items[0], &input, &index);
    bool all =
        index == UINT32_MAX && text_is(option_text(&cli->ctx->options, "graph", NULL), "all");
    if (status == STATUS_OK && index == UINT32_MAX && !all)
        status = input_choose(&input, &index);
    if (status != STATUS_OK)
        return status;
    uint32_t first = all ? 0 : index, end = all ? input.graphs.count : index + 1;
    for (uint32_t i = first; i < end && status == STATUS_OK; i++) {
        status = input_load(&input, i, &cli->module);
        if (status == STATUS_OK)
            status = print_key(cli, cli->module);
    }
    return status;
}

const Command command_hash = {
    .name = "hash",
    .usage = "INPUT",
    .summary = "print a cache key that depends only on what the graph computes",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
