// `graphopt hash`: prints a graph's cache key.
#include "check/identity.h"
#include "tools/graphopt/each.h"

static Status print_key(Cli *cli, const Input *input, uint32_t index, const char *directory,
                        void *state) {
    (void)directory, (void)state;
    Status status = input_load(input, index, &cli->module);
    Module *module = cli->module;
    if (status == STATUS_OK && cli->pipeline->steps.count)
        status = pipeline_run(cli->pipeline, module);
    if (status != STATUS_OK)
        return status;
    char key[DIGEST_TEXT_SIZE];
    digest_text(module_identity(module), key);
    dict_put(cli->ctx, &module->figures, "hash", string_value(cli->ctx, key));
    buf_printf(&cli->out, "%s\n", key);
    return STATUS_OK;
}

static Status run(Cli *cli) {
    return cli_each(cli, cli->operands.items[0], CHOOSE_ONE, print_key, NULL);
}

const Command command_hash = {
    .name = "hash",
    .usage = "INPUT",
    .summary = "print a cache key that depends only on what the graph computes",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
