// `graphopt test`: runs cases, or makes one from a dump.
#include "support/arith.h"
#include "tools/graphopt/outputs.h"
#include "tools/graphopt/test/suite.h"

#include <unistd.h>

enum { DEFAULT_TIMEOUT = 60, MOST_JOBS = 256 };

static Status run_suite(Cli *cli) {
    Context *ctx = cli->ctx;
    const Options *options = &ctx->options;
    Suite suite = {.arena = ctx->arena};
    if (cli->pipeline->steps.count)
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-usage",
                              "a case names its own passes; to make one, add --new=FILE");
    for (uint32_t i = 0; i < cli->operands.count; i++)
        if (suite_add(&suite, &ctx->diags, cli->operands.items[i]) != STATUS_OK)
            return STATUS_BAD_INPUT;
    const char *junit = option_text(options, "junit", NULL);
    const char *report = option_text(options, "report", NULL);
    if (junit && outputs_check_report(cli, junit) != STATUS_OK)
        return STATUS_BAD_INPUT;
    if (junit && report &&
        text_is(file_resolve(ctx->arena, junit), file_resolve(ctx->arena, report)))
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                              "--junit and --report both name '%s'", junit);
    int64_t jobs = option_int(options, "jobs", sysconf(_SC_NPROCESSORS_ONLN));
    int64_t timeout = option_int(options, "timeout", DEFAULT_TIMEOUT);
    suite_run(&suite, (uint32_t)min_i64(max_i64(jobs, 1), MOST_JOBS),
              (uint32_t)min_i64(timeout, INT32_MAX), option_flag(options, "update", false));
    if (option_flag(options, "tap", false))
        suite_write_tap(&cli->out, &suite);
    else
        suite_write_text(&cli->out, &suite, option_flag(options, "verbose", false));
    // The report is wanted most when cases fail, so it does not wait in cli->files.
    OutputFiles files = {.arena = ctx->arena};
    if (junit)
        suite_write_junit(files_add(&files, junit), &suite);
    if (files_commit(&files, &ctx->diags, NULL) != STATUS_OK || suite.counts[CASE_MALFORMED])
        return STATUS_BAD_INPUT;
    return suite.counts[CASE_FAILED] ? STATUS_FINDING : STATUS_OK;
}

static Status run(Cli *cli) {
    const char *path = option_text(&cli->ctx->options, "new", NULL);
    if (!path)
        return run_suite(cli);
    if (cli->operands.count != 1)
        return diag_bad_input(&cli->ctx->diags, NOWHERE, "bad-usage", "--new takes one dump");
    return case_create(cli, cli->operands.items[0], path);
}

static const OptionSpec options[] = {
    {"new", OPTION_TEXT, "FILE",
     "write a case that expects what these options do to the dump PATH"},
    {"update", OPTION_FLAG, NULL, "rewrite OUTPUT lines that are out of date"},
    {"jobs", OPTION_INT, "N", "how many cases run at once (default: one per processor)"},
    {"timeout", OPTION_INT, "SECONDS",
     "fail a case that takes longer (default: 60; 0 for no limit)"},
    {"verbose", OPTION_FLAG, NULL, "list the cases that pass, too"},
    {"tap", OPTION_FLAG, NULL, "print the results as TAP"},
    {"junit", OPTION_TEXT, "FILE", "write the results as JUnit XML"},
    {0},
};

const Command command_test = {
    .name = "test",
    .usage = "PATH...",
    .summary = "run the cases in these files and folders",
    .options = options,
    .least_operands = 1,
    .most_operands = UINT32_MAX,
    .run = run,
};
