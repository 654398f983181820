#include "tools/graphopt/each.h"

#include "tools/graphopt/io.h"

static bool is_joint(const Input *input, uint32_t index) {
    return text_is(input->graphs.items[index].kind, "joint");
}

static Status run_all(Cli *cli, const Input *input, bool joints_only, GraphJob job, void *state) {
    Context *ctx = cli->ctx;
    Status worst = STATUS_OK;
    cli->run = NEW_COPY(ctx->arena, Input, input, 1);
    for (uint32_t i = 0; i < input->graphs.count; i++) {
        if (joints_only && !is_joint(input, i))
            continue;
        const char *directory = cli_directory(cli);
        directory = directory ? arena_printf(ctx->arena, "%s/%u", directory, i + 1) : NULL;
        cli->module = NULL;
        // A graph's page shows only its own diagnostics.
        Diags all = ctx->diags;
        ctx->diags = (Diags){.arena = all.arena};
        Status status = job(cli, input, i, directory, state);
        Diags own = ctx->diags;
        ctx->diags = all;
        if (!cli->module && status == STATUS_OK)
            continue;
        for (uint32_t k = 0; k < own.list.count; k++)
            VEC_PUSH(all.arena, ctx->diags.list, own.list.items[k]);
        VEC_PUSH(ctx->arena, cli->modules, (GraphResult){cli->module, status, i, own});
        worst = worst == STATUS_OK || status == STATUS_BAD_INPUT ? status : worst;
    }
    cli->module = NULL;
    return worst;
}

Status cli_each(Cli *cli, const char *operand, GraphChoice choice, GraphJob job, void *state) {
    Input input;
    uint32_t index, joints = 0;
    Status status = cli_open(cli, operand, &input, &index);
    if (status != STATUS_OK)
        return status;
    for (uint32_t i = 0; i < input.graphs.count; i++)
        joints += is_joint(&input, i);
    bool obvious =
        input.graphs.count == 1 || (joints == 1 && (choice == CHOOSE_JOINTS || !input.open_file));
    if (index == UINT32_MAX &&
        (option_given(&cli->ctx->options, "graph") || (choice != CHOOSE_ONE && !obvious))) {
        if (choice == CHOOSE_JOINTS && !joints && input.graphs.count > 1)
            return diag_bad_input(
                &cli->ctx->diags, (Place){input.path}, "no-graph",
                "none of its %u graphs is a joint graph; TORCH_LOGS=aot_joint_graph, "
                "TORCH_TRACE and graphopt.capture record those",
                input.graphs.count);
        return run_all(cli, &input, choice == CHOOSE_JOINTS && joints, job, state);
    }
    status = index == UINT32_MAX ? input_choose(&input, &index) : STATUS_OK;
    return status == STATUS_OK ? job(cli, &input, index, cli_directory(cli), state) : status;
}

void cli_title(const Cli *cli, Buf *out, const Input *input, uint32_t index) {
    if (!cli->run)
        return;
    Buf line = {.arena = cli->ctx->arena};
    listing_print(&line, input, index);
    buf_puts(out, out->size ? "\n== graph " : "== graph ");
    buf_printable(out, buf_text(&line));
    buf_putc(out, '\n');
}
