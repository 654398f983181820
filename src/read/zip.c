// Takes the graph out of a ZIP archive: the model of a .pt2, or a zipped log.
#include "read/decode.h"

#include "read/read.h"
#include "support/str.h"

#include <minizip/unzip.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct Archive {
    Bytes bytes;
    uint64_t position;
    unzFile zip;
} Archive;

static voidpf archive_open(voidpf archive, const void *name, int mode) {
    (void)name;
    (void)mode;
    return archive;
}

static uLong archive_read(voidpf opaque, voidpf stream, void *to, uLong size) {
    (void)opaque;
    Archive *archive = stream;
    uint64_t left = archive->bytes.size - archive->position;
    size = size < left ? size : left;
    memcpy(to, archive->bytes.data + archive->position, size);
    archive->position += size;
    return size;
}

static ZPOS64_T archive_tell(voidpf opaque, voidpf stream) {
    (void)opaque;
    return ((Archive *)stream)->position;
}

static long archive_seek(voidpf opaque, voidpf stream, ZPOS64_T offset, int origin) {
    (void)opaque;
    Archive *archive = stream;
    uint64_t from = origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                    : origin == ZLIB_FILEFUNC_SEEK_CUR ? archive->position
                                                       : archive->bytes.size;
    if (offset > archive->bytes.size - from)
        return -1;
    archive->position = from + offset;
    return 0;
}

static int archive_succeed(voidpf opaque, voidpf stream) {
    (void)opaque;
    (void)stream;
    return 0;
}

static void archive_close(void *archive) {
    unzClose(((Archive *)archive)->zip);
}

static bool is_model(const char *name) {
    return text_ends(name, "serialized_exported_program.json") ||
           (text_ends(name, ".json") && (strstr(name, "/models/") || text_starts(name, "models/")));
}

typedef struct Members {
    uint32_t files, models;
    bool pickled;
    unz64_file_pos chosen; // the first model, or else the last file
    const char *model;
} Members;

static Members survey(Arena *arena, unzFile zip) {
    Members members = {0};
    for (int r = unzGoToFirstFile(zip); r == UNZ_OK; r = unzGoToNextFile(zip)) {
        char name[1024] = {0};
        if (unzGetCurrentFileInfo64(zip, NULL, name, sizeof name - 1, NULL, 0, NULL, 0) != UNZ_OK)
            break;
        if (text_ends(name, "/") || text_starts(name, "__MACOSX/"))
            continue;
        members.files++;
        members.pickled |= text_ends(name, ".pkl");
        if (!members.models)
            unzGetFilePos64(zip, &members.chosen);
        if (is_model(name) && !members.models++)
            members.model = arena_printf(arena, "%s", name);
    }
    return members;
}

static Status read_member(Arena *arena, Diags *diags, Place place, unzFile zip, size_t limit,
                          Bytes *bytes) {
    enum { STEP = 1 << 16 };
    Buf out = {.arena = arena};
    int got = unzOpenCurrentFile(zip) == UNZ_OK ? 1 : -1;
    while (got > 0) {
        buf_reserve(&out, STEP + 1);
        got = unzReadCurrentFile(zip, out.data + out.size, STEP);
        out.size += got > 0 ? (size_t)got : 0;
        if (out.size > limit)
            return refuse_inflation(diags, place.file, limit);
    }
    if (got < 0 || unzCloseCurrentFile(zip) != UNZ_OK)
        return diag_bad_input(diags, place, "bad-archive",
                              "the archive's member is damaged, encrypted or compressed by a "
                              "method other than deflate");
    *bytes = (Bytes){buf_text(&out), out.size};
    return STATUS_OK;
}

// Two more members of a .pt2 say which of a program's tensors are views of one storage. They are
// added to the end of its JSON, as "weights_config" and "constants_config".
static Status add_configs(Arena *arena, Diags *diags, Place place, unzFile zip, const char *model,
                          size_t limit, Bytes *bytes) {
    static const char *const kinds[] = {"weights", "constants"};
    const char *slash = strrchr(model, '/'), *end = memrchr(bytes->data, '}', bytes->size);
    int root = slash ? (int)(slash - model) - (int)strlen("models") : -1;
    if (root < 0 || !end)
        return STATUS_OK;
    Buf out = {.arena = arena};
    buf_add(&out, bytes->data, (size_t)(end - bytes->data));
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *name =
            arena_printf(arena, "%.*sdata/%s/%.*s_%s_config.json", root, model, kinds[i],
                         (int)(strlen(slash + 1) - strlen(".json")), slash + 1, kinds[i]);
        if (unzLocateFile(zip, name, 1) != UNZ_OK)
            continue;
        Bytes config = {0};
        Status status =
            read_member(arena, diags, place, zip, out.size < limit ? limit - out.size : 0, &config);
        if (status)
            return status;
        buf_printf(&out, ", \"%s_config\": ", kinds[i]);
        buf_add(&out, config.data, config.size);
    }
    buf_puts(&out, end);
    if (out.size > limit)
        return refuse_inflation(diags, place.file, limit);
    *bytes = (Bytes){buf_text(&out), out.size};
    return STATUS_OK;
}

static Status extract(Arena *arena, Diags *diags, Place place, const Archive *archive, size_t limit,
                      Bytes *bytes) {
    if (!archive->zip)
        return diag_bad_input(diags, place, "bad-archive",
                              "the ZIP archive has no directory: it is cut short or damaged");
    Members members = survey(arena, archive->zip);
    if (!members.models && members.pickled)
        return diag_bad_input(diags, place, "no-graph",
                              "this is a pickle from torch.save or torch.jit.save; graphopt reads "
                              "what torch.export.save writes");
    if (!members.models && members.files != 1)
        return diag_bad_input(diags, place, "no-graph",
                              "the ZIP archive holds %u files and no exported program "
                              "(models/*.json): unpack it and name the dump",
                              members.files);
    if (members.models > 1)
        diag(diags, SEVERITY_WARNING, place, "several-models",
             "the archive holds %u programs; reading %s. Unpack it to name another", members.models,
             members.model);
    unzGoToFilePos64(archive->zip, &members.chosen);
    Status status = read_member(arena, diags, place, archive->zip, limit, bytes);
    if (status || !members.model)
        return status;
    return add_configs(arena, diags, place, archive->zip, members.model, limit, bytes);
}

Status zip_extract(Arena *arena, Diags *diags, const char *path, size_t limit, Bytes *bytes) {
    Archive *archive = NEW(arena, Archive, 1);
    archive->bytes = *bytes;
    zlib_filefunc64_def io = {.zopen64_file = archive_open,
                              .zread_file = archive_read,
                              .ztell64_file = archive_tell,
                              .zseek64_file = archive_seek,
                              .zclose_file = archive_succeed,
                              .zerror_file = archive_succeed,
                              .opaque = archive};
    arena_defer(arena, archive_close, archive);
    archive->zip = unzOpen2_64("", &io);
    return extract(arena, diags, (Place){.file = path}, archive, limit, bytes);
}

static bool is_zip_file(const char *path, struct stat *status) {
    bool regular = !text_is(path, "-") && stat(path, status) == 0 && S_ISREG(status->st_mode);
    FILE *file = regular ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    char magic[4];
    size_t size = fread(magic, 1, sizeof magic, file);
    fclose(file);
    return is_zip((Bytes){magic, size});
}

Status input_read(Context *ctx, const char *path, Bytes *bytes) {
    struct stat status;
    if (!is_zip_file(path, &status))
        return file_read(ctx->arena, &ctx->diags, path, bytes);
    Archive *archive = NEW(ctx->arena, Archive, 1);
    Arena *holder = arena_new(ctx->arena);
    arena_defer(holder, archive_close, archive);
    archive->zip = unzOpen64(path);
    Status result = extract(ctx->arena, &ctx->diags, (Place){.file = path}, archive,
                            inflation_limit((size_t)status.st_size), bytes);
    arena_free(holder);
    return result;
}
