#include "tools/graphopt/equiv/notes.h"

#include "ir/effects.h"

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

void note_trusted_ops(const Graph *g) {
    Arena *scratch = arena_new(g->ctx->arena);
    bool *noted = NEW(scratch, bool, g->ctx->ops.count);
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Op *op = g->nodes[id].op;
        if (op_has(op, OP_KNOWN) || noted[op->index] || node_writes(scratch, g, id).count)
            continue;
        noted[op->index] = true;
        node_diag(g, id, SEVERITY_NOTE, "assumed-pure",
                  "%s has no schema: the verdict takes it to write no operand; give --schema if "
                  "it does",
                  op->name);
    }
    arena_free(scratch);
}
