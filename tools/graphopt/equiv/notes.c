#include "tools/graphopt/equiv/notes.h"

Status load_for_comparison(Cli *cli, uint32_t operand, bool as_joint, Module **module) {
    Diags *diags = &cli->ctx->diags;
    uint32_t kept = diags->list.count;
    Status status = cli_load(cli, cli->operands.items[operand], module);
    if (status != STATUS_OK || cli->pipeline->steps.count)
        return status;
    bool dropping = false;
    for (uint32_t i = kept; i < diags->list.count; i++) {
        const char *code = diags->list.items[i].code;
        bool about_halves = text_is(code, "assumed-fwd-outputs") || text_is(code, "assumed-kind");
        if (code)
            dropping = text_is(code, "assumed-hint") || (about_halves && !as_joint);
        if (!dropping)
            diags->list.items[kept++] = diags->list.items[i];
    }
    diags->list.count = kept;
    return STATUS_OK;
}
