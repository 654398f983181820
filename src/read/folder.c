// A folder as the graphs of one run: what graphopt.capture, TORCH_TRACE or TORCH_COMPILE_DEBUG
// wrote. Its files are listed one at a time, and only those whose graphs are loaded are kept.
#include "read/read.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

// What Inductor writes for each graph that it compiles, and the stage that TORCH_TRACE calls it.
static const char *const debug_files[][2] = {
    {"fx_graph_runnable.py", "runnable"},
    {"fx_graph_readable.py", "before-post-grad"},
    {"fx_graph_transformed.py", "post-grad"},
};

static bool matches(const char *patterns, const char *name) {
    return fnmatch(patterns, name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

// By their numbers, with a model's forward before its backward.
static int in_run_order(const struct dirent **a, const struct dirent **b) {
    const char *x = (*a)->d_name, *y = (*b)->d_name, *half = strstr(x, "_backward_");
    half = half ? half : strstr(x, "_forward_");
    size_t stem = half ? (size_t)(half - x) + 1 : 0;
    bool other_half = half && strncmp(x, y, stem) == 0 && x[stem] != y[stem];
    return other_half ? y[stem] - x[stem] : strverscmp(x, y);
}

// A file with no graph is passed over. One that should have had a graph is listed as unreadable.
static void add_file(Input *run, const char *path, const char *stage, Str compile_id) {
    Context *scratch = context_within(run->ctx->arena);
    scratch->options = run->ctx->options;
    Input file = {0};
    Bytes bytes;
    Status status = input_read(scratch, path, &bytes);
    status = status ? status : input_open(scratch, path, bytes, &file);
    const char *code = status ? scratch->diags.list.items[0].code : NULL;
    bool is_other = text_is(code, "no-graph") || text_is(code, "unknown-format") ||
                    (matches("*.json?(.gz)", strrchr(path, '/')) &&
                     !matches("*@(-joint|-inference|graph).json*", strrchr(path, '/')));
    if (status && !is_other)
        VEC_PUSH(run->ctx->arena, run->graphs,
                 (Listing){stage ? stage : "plain", compile_id, -1, 1, 0, intern(run->ctx, path)});
    for (uint32_t i = 0; !status && i < file.graphs.count; i++) {
        Listing listing = file.graphs.items[i];
        listing.kind = intern(run->ctx, stage ? stage : listing.kind);
        listing.compile_id = compile_id ? compile_id : intern(run->ctx, listing.compile_id);
        listing.file = intern(run->ctx, path);
        listing.index_in_file = i;
        VEC_PUSH(run->ctx->arena, run->graphs, listing);
    }
    context_free(scratch);
}

// "model__3" for torchinductor/model__3_forward_10.6, which its backward's folder shares.
static Str model_of(Context *ctx, const char *folder) {
    const char *name = strrchr(folder, '/') ? strrchr(folder, '/') + 1 : folder;
    size_t stem = strlen("model__");
    return text_starts(name, "model__") ? intern_n(ctx, name, stem + strcspn(name + stem, "_"))
                                        : NULL;
}

static bool has_type(const char *path, mode_t type) {
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

// Of the folders inside, only those that TORCH_COMPILE_DEBUG makes are entered.
static Status add_folder(Input *run, const char *folder, uint32_t depth) {
    enum { DEEPEST = 4 };
    Arena *arena = run->ctx->arena;
    for (size_t i = 0; i < COUNT_OF(debug_files); i++) {
        const char *path = arena_printf(arena, "%s/%s", folder, debug_files[i][0]);
        if (has_type(path, S_IFREG))
            add_file(run, path, debug_files[i][1], model_of(run->ctx, folder));
    }
    struct dirent **entries;
    int count = scandir(*folder ? folder : "/", &entries, NULL, in_run_order);
    if (count < 0)
        return diag_bad_input(&run->ctx->diags, NOWHERE, "cannot-read", "cannot read '%s': %s",
                              folder, strerror(errno));
    Arena *holder = arena_new(arena);
    arena_defer(holder, free, (void *)entries);
    for (int i = 0; i < count; i++)
        arena_defer(holder, free, entries[i]);
    Status status = STATUS_OK;
    for (int i = 0; i < count && !status; i++) {
        const char *name = entries[i]->d_name, *path = arena_printf(holder, "%s/%s", folder, name);
        if (depth < DEEPEST &&
            matches("@(torch_compile_debug|run_*|torchinductor|model__*)", name) &&
            has_type(path, S_IFDIR))
            status = add_folder(run, path, depth + 1);
        else if (!depth && matches("*.@(log|txt|out|err|json|pt2)?(.gz)", name) &&
                 has_type(path, S_IFREG))
            add_file(run, path, NULL, NULL);
    }
    arena_free(holder);
    return status;
}

bool input_is_folder(const char *path) {
    return !text_is(path, "-") && has_type(path, S_IFDIR);
}

Status input_open_folder(Context *ctx, const char *path, Input *input) {
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    *input = (Input){.ctx = ctx, .path = intern_n(ctx, path, length)};
    input->open_file = NEW(ctx->arena, Input, 1);
    Status status = add_folder(input, input->path, 0);
    if (status || input->graphs.count)
        return status;
    return diag_bad_input(
        &ctx->diags, (Place){.file = path}, "no-graph",
        "found no graph in this folder; give one that graphopt.capture, "
        "TORCH_TRACE or TORCH_COMPILE_DEBUG wrote. If PyTorch's caches were warm, "
        "run again with TORCHINDUCTOR_FORCE_DISABLE_CACHES=1");
}
