// Parses the command line and runs the command.
#include "tools/graphopt/help.h"

#include "api/handle.h"
#include "tools/graphopt/idle.h"

#include <unistd.h>

Cli *cli_new(Context *ctx, const char *program) {
    Cli *cli = NEW(ctx->arena, Cli, 1);
    cli->ctx = ctx;
    cli->pipeline = pipeline_new(ctx);
    cli->program = program;
    cli->out.arena = cli->summary.arena = cli->files.arena = ctx->arena;
    return cli;
}

static const OptionSpec *find_option(const OptionGroups *groups, const char *name) {
    const OptionSpec *spec = NULL;
    for (uint32_t i = 0; i < groups->count && !spec; i++)
        spec = option_find(groups->items[i].options, name);
    return spec;
}

static Status unknown_option(Cli *cli, const OptionGroups *groups, const char *word,
                             const char *name) {
    const char *nearest = NULL;
    for (uint32_t i = 0; i < groups->count; i++)
        for (const OptionSpec *spec = groups->items[i].options; spec->name; spec++)
            nearest = text_nearer(name, nearest, spec->name);
    if (nearest)
        return diag_bad_input(&cli->ctx->diags, NOWHERE, "unknown-option",
                              "there is no option '%s'; did you mean --%s?", word, nearest);
    return diag_bad_input(&cli->ctx->diags, NOWHERE, "unknown-option",
                          "there is no option '%s'; --help lists them", word);
}

// Only one of the two places would get the files.
static Status given_twice(Cli *cli, const char *option, const char *first, const char *second) {
    return diag_bad_input(&cli->ctx->diags, NOWHERE, "bad-option",
                          "%s is given twice, as '%s' and '%s'", option, first, second);
}

// Takes --name, --no-name, --name=value, or --name and the next word.
static Status parse_option(Cli *cli, const Command *command, const char *const **next,
                           const char *const *end) {
    Context *ctx = cli->ctx;
    const char *word = *(*next)++, *equals = strchr(word, '=');
    const char *start = text_is(word, "-h") ? "help" : word + strspn(word, "-");
    const char *name = arena_strndup(ctx->arena, start, strcspn(start, "="));
    const char *value = equals ? equals + 1 : NULL;
    OptionGroups groups = option_groups(ctx->arena, command);
    const OptionSpec *spec = find_option(&groups, name);
    if (!spec && !value && text_starts(name, "no-")) {
        spec = find_option(&groups, name + strlen("no-"));
        spec = spec && spec->kind == OPTION_FLAG ? spec : NULL;
        value = "false";
    }
    if (!spec)
        return unknown_option(cli, &groups, word, name);
    if (!value && spec->kind != OPTION_FLAG && *next < end && !text_starts(**next, "--"))
        value = *(*next)++;
    const char *report = text_is(name, "report") ? option_text(&ctx->options, name, NULL) : NULL;
    if (report && value && !text_is(report, value))
        return given_twice(cli, "--report", report, value);
    return option_set(&ctx->options, &ctx->diags, spec, value);
}

static const Command *find_command(const char *word) {
    for (const Command *const *command = command_table + 1; *command; command++)
        if (text_is((*command)->name, word))
            return *command;
    return NULL;
}

static Status parse_words(Cli *cli, const char *const *next, const char *const *end,
                          const Command **command) {
    Status status = STATUS_OK;
    for (bool options_ended = false; next < end && status == STATUS_OK;) {
        const char *word = *next;
        if (options_ended || word[0] != '-' || !word[1] || word[1] == ':') {
            bool first = *command == &command_optimize && !cli->operands.count && !options_ended;
            if (first && find_command(word))
                *command = find_command(word);
            else if (first && text_listed("help version ", word, strlen(word)) &&
                     access(word, F_OK) != 0)
                status = option_set(&cli->ctx->options, &cli->ctx->diags,
                                    option_find(general_options, word), NULL);
            else
                VEC_PUSH(cli->ctx->arena, cli->operands, word);
            next++;
        } else if (text_is(word, "--")) {
            options_ended = true;
            next++;
        } else if (word[1] == 'o') {
            next++;
            const char *earlier = cli->output;
            cli->output = word[2] ? word + 2 + (word[2] == '=') : next < end ? *next++ : "";
            if (!*cli->output)
                status =
                    diag_bad_input(&cli->ctx->diags, NOWHERE, "bad-option", "-o needs a directory");
            else if (earlier && !text_is(earlier, cli->output))
                status = given_twice(cli, "-o", earlier, cli->output);
        } else {
            status = parse_option(cli, *command, &next, end);
        }
    }
    return status;
}

const char *cli_list(const Cli *cli, const char *option, const char *fallback) {
    Buf all = {.arena = cli->ctx->arena};
    const char *list;
    for (uint32_t cursor = 0; (list = option_next(&cli->ctx->options, option, &cursor));)
        buf_printf(&all, "%s%s", all.size ? "," : "", list);
    return option_given(&cli->ctx->options, option) ? buf_text(&all) : fallback;
}

// A plugin knows only the public API, so it gets a graphopt_module around the command's pipeline.
static Status load_plugins(Cli *cli) {
    Context *ctx = cli->ctx;
    graphopt_module *handle = NEW(ctx->arena, graphopt_module, 1);
    *handle = (graphopt_module){ctx, ctx, cli->pipeline};
    const char *path;
    for (uint32_t cursor = 0; (path = option_next(&ctx->options, "load-pass-plugin", &cursor));) {
        if (cli->in_case)
            return diag_bad_input(&ctx->diags, NOWHERE, "bad-case", "a case cannot load a plugin");
        if (graphopt_load_plugin(handle, path) != GRAPHOPT_OK)
            return STATUS_BAD_INPUT;
    }
    return STATUS_OK;
}

// A first word that names no file may be a pass, or a command with a typo.
static bool refuse_as_command(Cli *cli, const char *word) {
    Diags *diags = &cli->ctx->diags;
    const char *pass = NULL, *command = NULL;
    if (access(word, F_OK) == 0)
        return false;
    const char *first = arena_strndup(cli->ctx->arena, word, strcspn(word, ",{"));
    for (const Pass *const *row = pass_table; *row; row++)
        pass = text_nearer(first, pass, (*row)->name);
    for (const Command *const *row = command_table + 1; *row; row++)
        command = text_nearer(word, command, (*row)->name);
    if (text_is(pass, first) || (pass && cli->operands.count > 1))
        return diag_bad_input(diags, NOWHERE, "usage",
                              "'%s' is not a command; to run a pass, give --passes=%s%s", word,
                              pass, word + strlen(first));
    return command && cli->operands.count > 1 &&
           diag_bad_input(diags, NOWHERE, "usage", "there is no command '%s'; did you mean '%s'?",
                          word, command);
}

Status cli_run(Cli *cli, int argc, const char *const *argv) {
    Context *ctx = cli->ctx;
    const Command *command = &command_optimize;
    Status status = parse_words(cli, argv, argv + argc, &command);
    status = status == STATUS_OK ? load_plugins(cli) : status;
    if (status != STATUS_OK)
        return status;
    if (option_flag(&ctx->options, "help", false))
        help_write(&cli->out, command);
    else if (option_flag(&ctx->options, "list-passes", false))
        help_list_passes(&cli->out, cli->pipeline);
    else if (option_flag(&ctx->options, "version", false))
        buf_puts(&cli->out, "graphopt " GRAPHOPT_VERSION "\n");
    if (cli->out.size)
        return STATUS_OK;
    uint32_t count = cli->operands.count, n_given = ctx->options.settings.count;
    if (command == &command_optimize && count && refuse_as_command(cli, cli->operands.items[0]))
        return STATUS_BAD_INPUT;
    if (count < command->least_operands || count > command->most_operands)
        return diag_bad_input(&ctx->diags, NOWHERE, "usage",
                              "too %s arguments; the usage is: graphopt %s%s%s (see --help)",
                              count < command->least_operands ? "few" : "many", command->name,
                              *command->name ? " " : "", command->usage);
    if (cli->in_case && (command == &command_test || option_given(&ctx->options, "command")))
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-case", "a case cannot run `%s`",
                              command == &command_test ? "test" : "reduce --command");
    status = pipeline_parse(cli->pipeline, cli_list(cli, "passes", ""));
    cli->started = status == STATUS_OK;
    status = cli->started ? command->run(cli) : status;
    // After a finding, the main command has left out the later passes and the formats.
    if (status == STATUS_OK || (status != STATUS_BAD_INPUT && command != &command_optimize))
        warn_of_idle_options(cli, command, n_given);
    return status;
}
