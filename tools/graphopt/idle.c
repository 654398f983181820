#include "tools/graphopt/idle.h"

static bool runs_pass(const Cli *cli, const char *name, size_t length) {
    for (uint32_t i = 0; i < cli->pipeline->steps.count; i++) {
        const char *own = cli->pipeline->steps.items[i].pass->name;
        if (strlen(own) == length && text_starts(name, own))
            return true;
    }
    return false;
}

// ", since ...", if that can be told.
static const char *reason_for(const Cli *cli, const Command *command, uint32_t index) {
    Arena *arena = cli->ctx->arena;
    const Options *options = &cli->ctx->options;
    const char *name = options->settings.items[index].name, *reason = "";
    for (uint32_t i = index + 1; i < options->settings.count; i++)
        if (text_is(options->settings.items[i].name, name) && options->settings.items[i].read)
            return text_is(options->settings.items[i].value, options->settings.items[index].value)
                       ? NULL
                       : arena_printf(arena, ", since --%s=%s follows it", name,
                                      options->settings.items[i].value);
    for (const Pass *const *pass = pass_table; *pass; pass++) {
        if (option_find((*pass)->options, name) &&
            runs_pass(cli, (*pass)->name, strlen((*pass)->name)))
            return " on this graph";
        if (option_find((*pass)->options, name))
            reason = arena_printf(arena, ", since --passes does not have '%s'", (*pass)->name);
    }
    for (const Emitter *const *emitter = command_emitters; !*reason && *emitter; emitter++)
        if (option_find((*emitter)->options, name))
            reason = arena_printf(arena, ", since it is for --emit=%s", (*emitter)->name);
    if (command != &command_optimize && !option_find(read_options, name))
        return arena_printf(arena, " on `graphopt %s`%s", command->name, reason);
    return *reason ? reason : " here";
}

static void warn(Cli *cli, const char *option, const char *reason) {
    diag(&cli->ctx->diags, SEVERITY_WARNING, NOWHERE, "idle-option", "%s has no effect%s", option,
         reason);
}

void warn_of_idle_options(Cli *cli, const Command *command, uint32_t n_given) {
    Arena *arena = cli->ctx->arena;
    const char *on_command = arena_printf(arena, " on `graphopt %s`", command->name);
    bool has_passes = cli->pipeline->steps.count;
    for (uint32_t i = 0; i < n_given; i++) {
        const Setting *setting = &cli->ctx->options.settings.items[i];
        // main() reads these two later, and `reduce` runs passes in child processes.
        if (setting->read || text_is(setting->name, "quiet") || text_is(setting->name, "report") ||
            (command == &command_reduce && has_passes && pipeline_find_option(setting->name)))
            continue;
        const char *reason = reason_for(cli, command, i);
        if (reason)
            warn(cli, arena_printf(arena, "--%s", setting->name), reason);
    }
    if (has_passes && command == &command_list)
        warn(cli, "--passes", on_command);
    if (cli->output && !text_is(cli->output, "-") && !cli->files.list.count && *command->name)
        warn(cli, "-o", on_command);
    const char *list = cli_list(cli, "print-after", "");
    for (size_t length; *(list += strspn(list, ",")); list += length) {
        length = strcspn(list, ",");
        if (!text_listed("all ", list, length) && !runs_pass(cli, list, length))
            warn(cli, arena_printf(arena, "--print-after=%.*s", (int)length, list),
                 ", since --passes does not have it");
    }
}
