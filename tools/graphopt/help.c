#include "tools/graphopt/help.h"

enum { HELP_COLUMN = 30 };

static void add_group(Arena *arena, OptionGroups *groups, const char *title, const char *name,
                      const OptionSpec *options) {
    if (options && options->name)
        VEC_PUSH(arena, *groups, (OptionGroup){arena_printf(arena, "%s%s", title, name), options});
}

OptionGroups option_groups(Arena *arena, const Command *command) {
    OptionGroups groups = {0};
    if (command)
        add_group(arena, &groups, "Options of ", command->name, command->options);
    add_group(arena, &groups, "General", "", general_options);
    add_group(arena, &groups, "Running passes", "", pipeline_options);
    add_group(arena, &groups, "Reading", "", read_options);
    for (const Pass *const *pass = pass_table; *pass; pass++)
        add_group(arena, &groups, "Pass ", (*pass)->name, (*pass)->options);
    for (const Emitter *const *emitter = command_emitters; *emitter; emitter++)
        add_group(arena, &groups, "Format ", (*emitter)->name, (*emitter)->options);
    for (const Command *const *other = command_table; !command && *other; other++)
        add_group(arena, &groups, "Command ", (*other)->name, (*other)->options);
    return groups;
}

static void write_row(Buf *out, const char *term, const char *text) {
    if (strlen(term) + 4 > HELP_COLUMN)
        buf_printf(out, "  %s\n%*s%s\n", term, HELP_COLUMN, "", text);
    else
        buf_printf(out, "  %-*s%s\n", HELP_COLUMN - 2, term, text);
}

const char *option_usage(Arena *arena, const char *prefix, const OptionSpec *option) {
    bool has_value = option->kind != OPTION_FLAG && option->value;
    return arena_printf(arena, "%s%s%s%s", prefix, option->name, has_value ? "=" : "",
                        has_value ? option->value : "");
}

static void write_options(Buf *out, const char *prefix, const OptionSpec *options) {
    for (const OptionSpec *o = options; o && o->name; o++)
        write_row(out, option_usage(out->arena, prefix, o), o->help);
}

void help_list_passes(Buf *out, const Pipeline *pipeline) {
    buf_puts(
        out,
        "Passes, for --passes=LIST. Give an option as --NAME=VALUE, or as PASS{NAME=VALUE}.\n");
    const Pass *pass;
    for (uint32_t i = 0; (pass = pipeline_pass(pipeline, i)); i++) {
        write_row(out, pass->name, pass->summary);
        write_options(out, "    ", pass->options);
    }
}

static void write_overview(Buf *out) {
    buf_puts(out, "\nINPUT is graphopt's JSON, an FX dump, a log, a torch.export archive, -, or a\n"
                  "folder from capture, TORCH_TRACE or TORCH_COMPILE_DEBUG.\n"
                  "INPUT:N names one of its graphs.\n\n"
                  "Commands (graphopt COMMAND --help says more):\n");
    for (const Command *const *command = command_table + 1; *command; command++)
        write_row(out, (*command)->name, (*command)->summary);
    buf_puts(out, "\nPasses (--list-passes shows their options):\n");
    for (const Pass *const *pass = pass_table; *pass; pass++)
        write_row(out, (*pass)->name, (*pass)->summary);
    buf_puts(out, "\nFormats:\n");
    for (const Emitter *const *emitter = command_emitters; *emitter; emitter++)
        write_row(out, (*emitter)->name, (*emitter)->summary);
}

void help_write(Buf *out, const Command *command) {
    bool is_main = command == &command_optimize;
    buf_printf(out, "Usage: graphopt %s%s%s\n\n%s\n", command->name, is_main ? "" : " ",
               command->usage, command->summary);
    if (is_main)
        write_overview(out);
    OptionGroups groups = option_groups(out->arena, command);
    for (const OptionGroup *group = groups.items; group < groups.items + groups.count; group++) {
        bool repeated = false;
        for (const OptionGroup *earlier = groups.items; earlier < group; earlier++)
            repeated |= earlier->options == group->options;
        if (repeated || (!is_main && group->options != command->options))
            continue;
        buf_printf(out, "\n%s:\n", group->title);
        if (group->options == general_options)
            write_row(out, "-o DIR", "write files there, not to standard output (- forces that)");
        write_options(out, "--", group->options);
    }
    buf_puts(out, is_main ? "\nExit status: 0 success; 1 a finding about the graph; 2 bad usage or "
                            "unreadable input;\n3 equivalence could not be decided.\n"
                          : "\nThe options of graphopt --help apply too.\n");
}
