// Stand-ins that let the program link while its parts are being written.
#include "analysis/equiv/equiv.h"
#include "analysis/lower/lower.h"
#include "draw/draw.h"
#include "ir/verify.h"
#include "read/json.h"
#include "tools/graphopt/command.h"

#define WEAK __attribute__((weak))
static Status missing(Context *ctx) {
    return diag_bad_input(&ctx->diags, NOWHERE, "not-built", "that part is not built yet");
}
static Status no_pass(const Graph *g, Arena *a, const Graph **r) {
    (void)a, (void)r;
    return missing(g->ctx);
}
static Status no_emit(Module *m, OutputFiles *f) {
    (void)f;
    return missing(m->ctx);
}
static Status no_command(Cli *cli) {
    return missing(cli->ctx);
}
#define PASS(id, name) WEAK const Pass id = {name, "", .rewrite = no_pass};
PASS(pass_remove_clones, "remove-clones")
PASS(pass_reinplace, "reinplace") PASS(pass_narrow_writes, "narrow-writes")
    PASS(pass_check_invalid, "check-invalid") PASS(pass_repair_invalid, "repair-invalid")
        PASS(pass_partition, "partition")
#define EMIT(name) WEAK const Emitter emit_##name = {#name, "", NULL, no_emit};
            EMIT(cuda) EMIT(dot) EMIT(svg) EMIT(html)
#define COMMAND(name) WEAK const Command command_##name = {#name, "", "", NULL, 0, 9, no_command};
                COMMAND(list) COMMAND(explain) COMMAND(equiv) COMMAND(frontier) COMMAND(diff)
                    COMMAND(hash) COMMAND(reduce)
                        COMMAND(test) WEAK const Graph *graph_lower(const Graph *g) {
    return g;
}
WEAK const Graph *graph_lower_all(const Graph *g) {
    return g;
}
WEAK Status equiv_check(const Graph *a, const Graph *b, const Graph *c) {
    (void)b, (void)c;
    missing(a->ctx);
    return STATUS_UNDECIDED;
}
WEAK const OptionSpec read_options[] = {{0}};
WEAK Status input_open(Context *ctx, const char *path, Bytes bytes, Input *input) {
    *input =
        (Input){ctx, intern(ctx, path), .state = (void *)NEW_COPY(ctx->arena, Bytes, &bytes, 1)};
    return STATUS_OK;
}
WEAK Status input_choose(const Input *input, uint32_t *index) {
    (void)input;
    *index = 0;
    return STATUS_OK;
}
WEAK Status input_load(const Input *input, uint32_t index, Module **module) {
    (void)index;
    Status status =
        json_read_module(input->ctx, input->path, *(Bytes *)(void *)input->state, module);
    return status != STATUS_OK ? status : module_verify(*module) ? STATUS_OK : STATUS_BAD_INPUT;
}
