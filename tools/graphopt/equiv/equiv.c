// `graphopt equiv`: does a rewrite, or a pair of halves, behave as the original does?
#include "check/equiv/equiv.h"

#include "tools/graphopt/io.h"
#include "triton/stated.h"

static Status load_original(Cli *cli, Module **module) {
    Status status = load_for_comparison(cli, 0, cli->operands.count == 3, module);
    StatedWrites stated = {0};
    if (status == STATUS_OK)
        status = stated_writes_parse(cli->ctx->arena, cli->ctx, &stated);
    if (status == STATUS_OK)
        status = stated_writes_check(&stated, *module);
    if (status == STATUS_OK && cli->pipeline->steps.count)
        status = pipeline_run(cli->pipeline, *module);
    return status;
}

static void report_verdict(Cli *cli, Status status) {
    const char *verdict = status == STATUS_OK        ? "equivalent"
                          : status == STATUS_FINDING ? "not equivalent"
                                                     : "undecided";
    Value section = EMPTY_DICT;
    dict_put(cli->ctx, &section, "verdict", string_value(cli->ctx, verdict));
    dict_put(cli->ctx, &cli->module->figures, "equiv", section);
    buf_printf(&cli->out, "%s\n", verdict);
}

static Status run(Cli *cli) {
    Module *before, *after, *backward = NULL;
    Status status = load_original(cli, &before);
    if (status == STATUS_OK)
        status = load_for_comparison(cli, 1, false, &after);
    if (status == STATUS_OK && cli->operands.count == 3)
        status = load_for_comparison(cli, 2, false, &backward);
    if (status != STATUS_OK)
        return status;
    status = equiv_modules(before, after, backward);
    if (status != STATUS_BAD_INPUT)
        report_verdict(cli, status);
    return status;
}

const Command command_equiv = {
    .name = "equiv",
    .usage = "BEFORE AFTER [AFTER_BACKWARD]",
    .summary = "check that a rewrite, or a pair of halves, behaves as BEFORE does",
    .least_operands = 2,
    .most_operands = 3,
    .run = run,
};
