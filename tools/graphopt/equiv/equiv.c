// `graphopt equiv`: does a rewrite, or a pair of halves, behave as the original does?
#include "check/equiv/equiv.h"

#include "draw/compare.h"
#include "tools/graphopt/equiv/stages.h"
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

static Value describe(Context *ctx, EquivVerdict verdict) {
    Value section = EMPTY_DICT, up_to = EMPTY_LIST;
    dict_put(ctx, &section, "verdict",
             string_value(ctx, verdict_words(ctx->arena, (EquivVerdict){verdict.status})));
    for (unsigned bit = 0; up_to_words[bit]; bit++)
        if (verdict.up_to >> bit & 1)
            value_push(ctx, &up_to, string_value(ctx, up_to_words[bit]));
    if (up_to.count)
        dict_put(ctx, &section, "up_to", up_to);
    return section;
}

// Prints "4 joint -> 5 forward, 6 backward, compile 0/0: equivalent".
static Status check_step(Cli *cli, const Input *input, const RunStep *step) {
    Context *ctx = cli->ctx;
    EquivVerdict verdict;
    Status status = equiv_modules(step->module[0], step->module[1], step->module[2], &verdict);
    if (status == STATUS_BAD_INPUT)
        return status;
    Value section = describe(ctx, verdict), numbers = EMPTY_LIST;
    Buf line = {.arena = ctx->arena};
    for (uint32_t k = 0; k < step->count; k++) {
        static const char *const joiners[] = {"", " -> ", ", "};
        uint32_t index = step->index[k];
        buf_printf(&line, "%s%u %s", joiners[k], index + 1, input->graphs.items[index].kind);
        value_push(ctx, &numbers, INT_VALUE(index + 1));
    }
    const Listing *first = &input->graphs.items[step->index[0]];
    if (first->compile_id)
        buf_printf(&line, ", compile %s", first->compile_id);
    if (first->rank >= 0)
        buf_printf(&line, ", rank %lld", (long long)first->rank);
    buf_printable(&cli->out, buf_text(&line));
    buf_printf(&cli->out, ": %s\n", verdict_words(ctx->arena, verdict));
    dict_put(ctx, &section, "graphs", numbers);
    dict_put(ctx, &step->module[1]->figures, "equiv", section);
    VEC_PUSH(ctx->arena, cli->modules, (GraphResult){step->module[1], status, step->index[1]});
    return status;
}

static Status check_run(Cli *cli) {
    Diags *diags = &cli->ctx->diags;
    Input input;
    uint32_t index;
    Status status = cli_open(cli, cli->operands.items[0], &input, &index);
    if (status == STATUS_OK)
        status = stated_writes_parse(cli->ctx->arena, cli->ctx, &(StatedWrites){0});
    if (status != STATUS_OK)
        return status;
    if (index != UINT32_MAX || input.graphs.count == 1 || cli->pipeline->steps.count)
        return diag_bad_input(diags, (Place){input.path}, "missing-after",
                              "give AFTER too; only a whole run is checked by itself, and without "
                              "--passes");
    RunSteps steps = {0};
    status = pair_stages(cli, &input, &steps);
    if (status == STATUS_OK && !steps.count)
        return diag_bad_input(diags, (Place){input.path}, "no-stages",
                              "none of its %u graphs is a later stage of another; TORCH_TRACE "
                              "records every stage if PyTorch's caches are off",
                              input.graphs.count);
    for (uint32_t i = 0; i < steps.count; i++) {
        Status own = check_step(cli, &input, &steps.items[i]);
        // A refutation matters most, then a graph that could not be read.
        if (status == STATUS_OK || (own != STATUS_OK && own < status))
            status = own;
    }
    return status;
}

static Status run(Cli *cli) {
    if (cli->operands.count == 1)
        return check_run(cli);
    Module *before, *after, *backward = NULL;
    Status status = load_original(cli, &before);
    if (status == STATUS_OK)
        status = load_for_comparison(cli, 1, false, &after);
    if (status == STATUS_OK && cli->operands.count == 3)
        status = load_for_comparison(cli, 2, false, &backward);
    if (status != STATUS_OK)
        return status;
    EquivVerdict verdict;
    status = equiv_modules(before, after, backward, &verdict);
    if (status == STATUS_BAD_INPUT)
        return status;
    dict_put(cli->ctx, &cli->module->figures, "equiv", describe(cli->ctx, verdict));
    const char *words = verdict_words(cli->ctx->arena, verdict);
    buf_printf(&cli->out, "%s\n", words);
    Status written = cli_emit_comparison(cli, &(ComparedModules){before, after, backward, words});
    return written == STATUS_OK ? status : written;
}

const Command command_equiv = {
    .name = "equiv",
    .usage = "RUN | BEFORE AFTER [AFTER_BACKWARD]",
    .summary = "check a rewrite or a pair of halves against BEFORE, or each stage of a run",
    .least_operands = 1,
    .most_operands = 3,
    .run = run,
};
