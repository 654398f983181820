// Takes the graph out of a ZIP archive: the model of a .pt2, or a zipped log.
#include "read/decode.h"

#include "read/read.h"
#include "support/str.h"

#include <minizip/unzip.h>
#include <stdio.h>
#include <sys/stat.h>

// minizip 1.1 overlooks the ZIP64 offset of a member beyond 4 GiB, which is where a large .pt2 has
// its graph, and seeks to the placeholder UINT32_MAX. Seeks are shifted from there to the member.
typedef struct Archive {
    FILE *file;
    unzFile zip;
    uint64_t member; // the ZIP64 offset of the member that is open, or 0
    uint64_t shift;
} Archive;

static voidpf archive_open(voidpf archive, const void *name, int mode) {
    (void)name;
    (void)mode;
    return archive;
}

static uLong archive_read(voidpf opaque, voidpf stream, void *to, uLong size) {
    (void)opaque;
    return fread(to, 1, size, ((Archive *)stream)->file);
}

static ZPOS64_T archive_tell(voidpf opaque, voidpf stream) {
    (void)opaque;
    return (ZPOS64_T)ftello(((Archive *)stream)->file);
}

static long archive_seek(voidpf opaque, voidpf stream, ZPOS64_T offset, int origin) {
    (void)opaque;
    Archive *archive = stream;
    if (offset == UINT32_MAX && archive->member)
        archive->shift = archive->member - UINT32_MAX;
    int whence = origin == ZLIB_FILEFUNC_SEEK_SET   ? SEEK_SET
                 : origin == ZLIB_FILEFUNC_SEEK_CUR ? SEEK_CUR
                                                    : SEEK_END;
    offset += whence == SEEK_SET ? archive->shift : 0;
    return offset > INT64_MAX / 2 ? -1 : fseeko(archive->file, (off_t)offset, whence);
}

static int archive_succeed(voidpf opaque, voidpf stream) {
    (void)opaque;
    (void)stream;
    return 0;
}

static void archive_close(void *closing) {
    Archive *archive = closing;
    unzClose(archive->zip);
    fclose(archive->file);
}

static uint64_t little_endian(const unsigned char *bytes, size_t count) {
    uint64_t number = 0;
    while (count--)
        number = number << 8 | bytes[count];
    return number;
}

// It ends the ZIP64 field among the current member's extra fields. 0 if there is none.
static uint64_t zip64_offset(unzFile zip) {
    unsigned char extra[256] = {0};
    unzGetCurrentFileInfo64(zip, NULL, NULL, 0, extra, sizeof extra, NULL, 0);
    for (size_t at = 0, end; at + 4 <= sizeof extra; at = end) {
        size_t length = little_endian(extra + at + 2, 2);
        end = at + 4 + length;
        if (little_endian(extra + at, 2) == 1 && length >= 8 && end <= sizeof extra)
            return little_endian(extra + at + 4 + (length / 8 - 1) * 8, 8);
    }
    return 0;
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

static Status read_member(Arena *arena, Diags *diags, Place place, Archive *archive, size_t limit,
                          Bytes *bytes) {
    enum { STEP = 1 << 16 };
    unzFile zip = archive->zip;
    archive->member = zip64_offset(zip);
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
    archive->member = archive->shift = 0;
    *bytes = (Bytes){buf_text(&out), out.size};
    return STATUS_OK;
}

// Two more members of a .pt2 say which of a program's tensors are views of one storage. They are
// added to the end of its JSON, as "weights_config" and "constants_config".
static Status add_configs(Arena *arena, Diags *diags, Place place, Archive *archive,
                          const char *model, size_t limit, Bytes *bytes) {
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
        if (unzLocateFile(archive->zip, name, 1) != UNZ_OK)
            continue;
        Bytes config = {0};
        Status status = read_member(arena, diags, place, archive,
                                    out.size < limit ? limit - out.size : 0, &config);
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

static Status extract(Arena *arena, Diags *diags, Place place, Archive *archive, size_t limit,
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
    Status status = read_member(arena, diags, place, archive, limit, bytes);
    if (status || !members.model)
        return status;
    return add_configs(arena, diags, place, archive, members.model, limit, bytes);
}

// Closes the file.
static Status extract_from(Arena *arena, Diags *diags, const char *path, FILE *file, size_t limit,
                           Bytes *bytes) {
    if (!file)
        return diag_bad_input(diags, (Place){.file = path}, "cannot-read",
                              "cannot open the archive");
    Arena *holder = arena_new(arena);
    Archive *archive = NEW(holder, Archive, 1);
    archive->file = file;
    zlib_filefunc64_def io = {.zopen64_file = archive_open,
                              .zread_file = archive_read,
                              .ztell64_file = archive_tell,
                              .zseek64_file = archive_seek,
                              .zclose_file = archive_succeed,
                              .zerror_file = archive_succeed,
                              .opaque = archive};
    arena_defer(holder, archive_close, archive);
    archive->zip = unzOpen2_64("", &io);
    Status status = extract(arena, diags, (Place){.file = path}, archive, limit, bytes);
    arena_free(holder);
    return status;
}

Status zip_extract(Arena *arena, Diags *diags, const char *path, size_t limit, Bytes *bytes) {
    return extract_from(arena, diags, path, fmemopen((void *)bytes->data, bytes->size, "rb"), limit,
                        bytes);
}

Status input_read(Context *ctx, const char *path, Bytes *bytes) {
    struct stat status;
    bool regular = !text_is(path, "-") && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    FILE *file = regular ? fopen(path, "rbe") : NULL;
    char magic[4];
    if (file && is_zip((Bytes){magic, fread(magic, 1, sizeof magic, file)}))
        return extract_from(ctx->arena, &ctx->diags, path, file,
                            inflation_limit((size_t)status.st_size), bytes);
    if (file)
        fclose(file);
    return file_read(ctx->arena, &ctx->diags, path, bytes);
}
