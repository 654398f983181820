// Takes the graph out of a ZIP archive in memory: the model of a .pt2, or a zipped log.
#include "read/decode.h"

#include "support/str.h"

#include <minizip/unzip.h>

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

Status zip_extract(Arena *arena, Diags *diags, const char *path, size_t limit, Bytes *bytes) {
    Place place = {.file = path};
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
    return read_member(arena, diags, place, archive->zip, limit, bytes);
}
