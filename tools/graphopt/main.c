// The process around a command: this is the only place that prints, writes files or exits.
#include "tools/graphopt/reproducer.h"

#include "tools/graphopt/heap.h"
#include "tools/graphopt/outputs.h"
#include "write/json.h"
#include "write/report.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static Status add_report(Cli *cli, Status status) {
    Context *ctx = cli->ctx;
    const char *path = option_text(&ctx->options, "report", NULL);
    if (!path)
        return status;
    bool is_file = !text_is(path, "-");
    if (is_file && outputs_check_report(cli, path) != STATUS_OK) {
        cli->files.list.count = 0;
        return STATUS_BAD_INPUT;
    }
    if (is_file && status == STATUS_BAD_INPUT && !outputs_report_failure(cli, path))
        return status;
    Value report = report_build(ctx, cli->module, status, true), each = EMPTY_LIST;
    uint32_t n_diagnostics = ctx->diags.list.count;
    ctx->diags.list.count = 0; // they stand once, at the top
    for (uint32_t i = 0; i < cli->modules.count; i++) {
        const GraphResult *outcome = &cli->modules.items[i];
        value_push(ctx, &each, report_build(ctx, outcome->module, outcome->status, true));
    }
    ctx->diags.list.count = n_diagnostics;
    if (each.count)
        dict_put(ctx, &report, "reports", each);
    Buf *out = is_file ? files_add(&cli->files, path) : &cli->out;
    json_write_plain(out, ctx, &report, true);
    buf_putc(out, '\n');
    return status;
}

static Status write_outputs(Cli *cli, Status status) {
    Diags *diags = &cli->ctx->diags;
    if (status == STATUS_BAD_INPUT && !cli->partial)
        cli->files.list.count = 0;
    status = add_report(cli, status);
    if (outputs_commit(cli) != STATUS_OK)
        return STATUS_BAD_INPUT;
    int error = file_write_all(STDOUT_FILENO, cli->out.data, cli->out.size);
    if (error == EPIPE) // the reader has all that it wants
        return STATUS_BAD_INPUT;
    return error ? diag_bad_input(diags, NOWHERE, "cannot-write",
                                  "cannot write to standard output: %s", strerror(error))
                 : status;
}

static void print_messages(Cli *cli, Status status) {
    Context *ctx = cli->ctx;
    Buf text = {.arena = ctx->arena};
    buf_printable(&text, buf_text(&cli->pipeline->log));
    for (uint32_t i = 0; i < ctx->diags.list.count; i++)
        diag_format(&text, &ctx->diags.list.items[i]);
    if ((status != STATUS_BAD_INPUT || cli->partial) && !option_flag(&ctx->options, "quiet", false))
        buf_add(&text, cli->summary.data, cli->summary.size);
    file_write_all(STDERR_FILENO, text.data, text.size);
}

static Status run(Context *ctx, int argc, char **argv) {
    Cli *cli = cli_new(ctx, argv[0]);
    cli->out_is_terminal = isatty(STDOUT_FILENO);
    reproducer_arm(cli, argc, argv);
    Status status = write_outputs(cli, cli_run(cli, argc - 1, (const char *const *)argv + 1));
    print_messages(cli, status);
    if (cli->pipeline->culprit && !cli->pipeline->culprit->external)
        reproducer_write();
    return status;
}

int main(int argc, char **argv) {
    // A closed pipe or a file size limit is an error to report, not a reason to die.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    heap_tune();
    static Context *ctx; // never freed: exit is quicker
    jmp_buf trap;
    ctx = context_new();
    if (ctx && !setjmp(trap)) {
        arena_set_trap(ctx->arena, &trap);
        return (int)run(ctx, argc, argv);
    }
    fputs("graphopt: error: the input needs more memory than there is; nothing is written "
          "[out-of-memory]\n",
          stderr);
    return STATUS_BAD_INPUT;
}
