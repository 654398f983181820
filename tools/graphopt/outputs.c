#include "tools/graphopt/outputs.h"

#include "draw/compare.h"
#include "tools/graphopt/io.h"

#include <unistd.h>

// The files of the --emit formats. Those with one extension are forms of the same result.
static const char *const result_names[] = {
    "graph.json",  "graph.py",     "forward.py", "backward.py", "graph.dot",
    "forward.dot", "backward.dot", "graph.svg",  "forward.svg", "backward.svg",
    "report.html", "graph.c",      "graph.h",    "index.html",
};

static bool is_input(const Cli *cli, const char *path) {
    const char *input = text_is(cli->input_path, "-") ? "/dev/stdin" : cli->input_path;
    bool found = input && file_same(path, input);
    for (uint32_t i = 0; i < cli->operands.count; i++)
        found |= file_same(path, cli->operands.items[i]);
    return found;
}

// The resolved paths of the files that this run writes.
static Map output_paths(const Cli *cli) {
    Context *ctx = cli->ctx;
    Map paths = {0};
    for (uint32_t i = 0; i < cli->files.list.count; i++) {
        Str path = intern(ctx, file_resolve(ctx->arena, cli->files.list.items[i]->name));
        map_put(ctx->arena, &paths, MAP_KEY(path), i);
    }
    return paths;
}

static bool is_among(Context *ctx, const Map *paths, const char *path) {
    return map_get(paths, MAP_KEY(intern(ctx, file_resolve(ctx->arena, path)))) != MAP_NONE;
}

// What writing to `path` would replace; nothing for a device or a pipe.
static Bytes present_contents(Cli *cli, const char *path) {
    Bytes bytes = {"", 0};
    Diags ignored = {.arena = cli->ctx->arena};
    if (file_is_replaced(path))
        file_read(cli->ctx->arena, &ignored, path, &bytes);
    return bytes;
}

static bool is_report(Bytes bytes) {
    return text_starts(bytes.data + strspn(bytes.data, "{ \n"), "\"graphopt\":") ||
           (text_starts(bytes.data, "<?xml") && strstr(bytes.data, "<testsuite"));
}

static bool holds_graph(Cli *cli, const char *path) {
    Bytes bytes = present_contents(cli, path);
    if (!bytes.size || is_report(bytes))
        return false;
    Input input;
    uint32_t n_diagnostics = cli->ctx->diags.list.count;
    bool found = input_open(cli->ctx, path, bytes, &input) == STATUS_OK;
    cli->ctx->diags.list.count = n_diagnostics;
    return found;
}

static bool has_result_name(const char *path) {
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < COUNT_OF(result_names); i++)
        if (text_is(slash ? slash + 1 : path, result_names[i]))
            return true;
    return false;
}

Status outputs_check_report(Cli *cli, const char *path) {
    Map outputs = output_paths(cli);
    Bytes present = has_result_name(path) ? present_contents(cli, path) : (Bytes){0};
    const char *what = is_input(cli, path)                   ? "the input"
                       : is_among(cli->ctx, &outputs, path)  ? "the output"
                       : present.size && !is_report(present) ? "the earlier output"
                       : text_ends(path, ".case")            ? "the case"
                       : holds_graph(cli, path)              ? "the graph in"
                                                             : NULL;
    return what ? diag_bad_input(&cli->ctx->diags, NOWHERE, "bad-option",
                                 "the report would overwrite %s '%s'", what, path)
                : STATUS_OK;
}

bool outputs_report_failure(Cli *cli, const char *path) {
    Bytes present = present_contents(cli, path);
    return !present.size || (cli->started && is_report(present));
}

typedef struct Leftovers {
    Map outputs;       // of this run
    Buf removed, kept; // lists of what earlier runs left
} Leftovers;

static void list_add(Buf *list, const char *path) {
    buf_printf(list, "%s%s", list->size ? ", " : "", path);
}

// A file goes only if this run wrote its format in another form, as graph.py for forward.py and
// backward.py. One of another format may well show the same graph, and is only named.
static void sweep(Cli *cli, const char *folder, Leftovers *left) {
    enum { COUNT = COUNT_OF(result_names) };
    const char *paths[COUNT];
    bool written[COUNT], holds_input = false;
    for (size_t i = 0; i < COUNT; i++) {
        paths[i] = arena_printf(cli->ctx->arena, "%s%s%s", folder,
                                text_ends(folder, "/") ? "" : "/", result_names[i]);
        written[i] = access(paths[i], F_OK) == 0 && is_among(cli->ctx, &left->outputs, paths[i]);
        holds_input |= !written[i] && !text_ends(paths[i], ".json") && is_input(cli, paths[i]);
    }
    for (size_t i = 0; i < COUNT; i++) {
        if (written[i] || access(paths[i], F_OK) != 0 || is_input(cli, paths[i]))
            continue;
        bool superseded = false;
        for (size_t k = 0; k < COUNT; k++)
            superseded |= written[k] && text_ends(paths[k], strchr(result_names[i], '.'));
        bool removed =
            superseded && !holds_input && file_is_ours(paths[i]) && unlink(paths[i]) == 0;
        list_add(removed ? &left->removed : &left->kept, paths[i]);
    }
}

static void sweep_all(Cli *cli, const char *directory) {
    Context *ctx = cli->ctx;
    Leftovers left = {output_paths(cli), {.arena = ctx->arena}, {.arena = ctx->arena}};
    sweep(cli, directory, &left);
    for (uint32_t n = 1;; n++) { // the folders of --graph=all
        const char *folder = arena_printf(ctx->arena, "%s/%u", directory, n);
        if (access(folder, F_OK) != 0 && n > (cli->run ? cli->run->graphs.count : 0))
            break;
        sweep(cli, folder, &left);
    }
    if (left.removed.size)
        buf_printf(&cli->summary, "  removed, from an earlier run: %s\n", buf_text(&left.removed));
    if (left.kept.size)
        diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "stale-output",
             "not written by this run, and perhaps of another graph: %s", buf_text(&left.kept));
}

Status outputs_commit(Cli *cli) {
    Context *ctx = cli->ctx;
    const char *directory = cli_directory(cli), *report = option_text(&ctx->options, "report", "");
    bool has_results = false;
    for (uint32_t i = 0; directory && i < cli->files.list.count; i++) {
        const char *name = cli->files.list.items[i]->name;
        has_results |= !text_is(name, report);
    }
    Arena *lock = arena_new(ctx->arena);
    Status status = has_results ? folder_lock(lock, &ctx->diags, directory) : STATUS_OK;
    if (status == STATUS_OK)
        status = files_commit(&cli->files, &ctx->diags, NULL);
    if (status == STATUS_OK && has_results && cli->emitted)
        sweep_all(cli, directory);
    arena_free(lock);
    return status;
}

Status cli_emit_comparison(Cli *cli, const ComparedModules *compared) {
    Formats formats;
    Status status = cli_formats(cli, "", &formats);
    if (status != STATUS_OK || !formats.count)
        return status;
    if (formats.count > 1 || !formats_have(&formats, "html"))
        return diag_bad_input(&cli->ctx->diags, NOWHERE, "bad-usage",
                              "a comparison can only be written with --emit=html");
    const char *directory = cli_directory(cli);
    Buf *out = &cli->out;
    if (directory) {
        out = files_add(&cli->files, arena_printf(cli->ctx->arena, "%s/compare.html", directory));
        buf_printf(&cli->summary, "wrote: %s\n", VEC_LAST(cli->files.list)->name);
    }
    out->size = 0;
#ifdef GRAPHOPT_DRAW
    compare_page_write(out, compared);
#else
    (void)compared;
#endif
    return STATUS_OK;
}
