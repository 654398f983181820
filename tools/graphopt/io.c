// Inputs and outputs, as every command takes them.
#include "tools/graphopt/io.h"

#include "support/units.h"

#include <unistd.h>

// Splits FILE:N, unless a file has that whole name.
static const char *split_operand(Context *ctx, const char *operand, const char **number) {
    const char *colon = strrchr(operand, ':');
    int64_t value;
    if (!colon || colon == operand || !parse_int(colon + 1, strlen(colon + 1), &value) ||
        access(operand, F_OK) == 0)
        return operand;
    *number = colon + 1;
    return arena_strndup(ctx->arena, operand, (size_t)(colon - operand));
}

Status cli_open(Cli *cli, const char *operand, Input *input, uint32_t *index) {
    Context *ctx = cli->ctx;
    const char *number = option_text(&ctx->options, "graph", "all");
    const char *path = split_operand(ctx, operand, &number);
    bool is_folder = input_is_folder(path);
    cli->input = (Bytes){0};
    Status status =
        is_folder ? input_open_folder(ctx, path, input) : input_read(ctx, path, &cli->input);
    cli->input_operand = operand;
    cli->input_path = path;
    if (status == STATUS_OK && !is_folder)
        status = input_open(ctx, text_is(path, "-") ? "<stdin>" : path, cli->input, input);
    *index = UINT32_MAX;
    return status == STATUS_OK && !text_is(number, "all") ? input_number(input, number, index)
                                                          : status;
}

Status cli_load(Cli *cli, const char *operand, Module **module) {
    Input input;
    uint32_t index;
    Status status = cli_open(cli, operand, &input, &index);
    if (status == STATUS_OK && index == UINT32_MAX && input.graphs.count > 1 &&
        option_given(&cli->ctx->options, "graph"))
        return diag_bad_input(
            &cli->ctx->diags, (Place){input.path}, "several-graphs",
            "this command takes one of its %u graphs, not --graph=all; name it as "
            "%s:N, by `graphopt list`",
            input.graphs.count, input.path);
    if (status == STATUS_OK && index == UINT32_MAX)
        status = input_choose(&input, &index);
    if (status == STATUS_OK)
        status = input_load(&input, index, module);
    if (status == STATUS_OK)
        cli->module = *module;
    return status;
}

Status cli_formats(Cli *cli, const char *fallback, Formats *formats) {
    Context *ctx = cli->ctx;
    const char *list = cli_list(cli, "emit", fallback);
    *formats = (Formats){0};
    while (*(list += strspn(list, ", "))) {
        Str name = intern_n(ctx, list, strcspn(list, ", "));
        list += str_length(name);
        const Emitter *emitter = emitter_find(command_emitters, name);
        if (!emitter) {
            Buf all = {.arena = ctx->arena};
            for (const Emitter *const *e = command_emitters; *e; e++)
                buf_printf(&all, "%s%s", all.size ? ", " : "", (*e)->name);
            return diag_bad_input(&ctx->diags, NOWHERE, "unknown-format",
                                  "there is no format '%s'; this build writes %s", name,
                                  buf_text(&all));
        }
        if (!formats_have(formats, name))
            VEC_PUSH(ctx->arena, *formats, emitter);
    }
    return STATUS_OK;
}

bool formats_have(const Formats *formats, const char *name) {
    for (uint32_t i = 0; i < formats->count; i++)
        if (text_is(formats->items[i]->name, name))
            return true;
    return false;
}

// Files that share standard output are named in a comment, where their language has one.
static void print_file(Cli *cli, const OutputFile *file, bool alone) {
    const char *name = file->name;
    if (!alone && text_ends(name, ".py"))
        buf_printf(&cli->out, "# %s\n", name);
    else if (!alone && (text_ends(name, ".c") || text_ends(name, ".h") || text_ends(name, ".dot")))
        buf_printf(&cli->out, "// %s\n", name);
    if (cli->out.size)
        buf_add(&cli->out, file->contents.data, file->contents.size);
    else
        cli->out = file->contents;
}

Status cli_emit_into(Cli *cli, Module *module, const Formats *formats, const char *directory) {
    OutputFiles files = {.arena = cli->ctx->arena};
    for (uint32_t i = 0; i < formats->count; i++) {
        // Two pictures on standard output would be no valid file.
        const OptionSpec *together = option_find(formats->items[i]->options, "one-picture");
        if (together && !directory)
            option_set(&cli->ctx->options, &cli->ctx->diags, together, NULL);
        Status status = formats->items[i]->emit(module, &files);
        if (status != STATUS_OK)
            return status;
    }
    for (uint32_t i = 0; i < files.list.count; i++) {
        OutputFile *file = files.list.items[i];
        if (!directory) {
            print_file(cli, file, files.list.count == 1);
            continue;
        }
        file->name = arena_printf(files.arena, "%s%s%s", directory,
                                  text_ends(directory, "/") ? "" : "/", file->name);
        VEC_PUSH(cli->files.arena, cli->files.list, file);
        cli->emitted = true;
    }
    return STATUS_OK;
}

const char *cli_directory(const Cli *cli) {
    return text_is(cli->output, "-") ? NULL : cli->output;
}

Status cli_emit(Cli *cli, Module *module, const char *fallback) {
    Formats formats;
    Status status = cli_formats(cli, fallback, &formats);
    return status == STATUS_OK ? cli_emit_into(cli, module, &formats, cli_directory(cli)) : status;
}

void drop_assumptions(Cli *cli, uint32_t first, bool as_joint) {
    Diags *diags = &cli->ctx->diags;
    uint32_t kept = first;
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
}

Status load_for_comparison(Cli *cli, uint32_t operand, bool as_joint, Module **module) {
    uint32_t first = cli->ctx->diags.list.count;
    Status status = cli_load(cli, cli->operands.items[operand], module);
    if (status == STATUS_OK && !cli->pipeline->steps.count)
        drop_assumptions(cli, first, as_joint);
    return status;
}
