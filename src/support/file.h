// Reading a file whole, and writing a set of files whole or not at all.
#pragma once

#include "support/diag.h"

#include <stdbool.h>

typedef struct Bytes {
    const char *data; // followed by a NUL that `size` does not count
    size_t size;
} Bytes;

// Reads `path`, or standard input for "-", up to LIMIT_INPUT_BYTES.
Status file_read(Arena *arena, Diags *diags, const char *path, Bytes *bytes);

// Writes all of it to an open file. Returns 0 or an errno.
int file_write_all(int descriptor, const char *data, size_t size);

// The path without links, `.` and `..`. Its last parts need not exist.
const char *file_resolve(Arena *arena, const char *path);
bool file_same(const char *a, const char *b); // whether both lead to one regular file
// Whether writing to `path` replaces a file. A device or a pipe is only appended to.
bool file_is_replaced(const char *path);
// Whether files_commit wrote the file and nothing has changed it since. False on a file system
// without extended attributes.
bool file_is_ours(const char *path);
// Creates the folder, and keeps other processes that ask for it waiting until `holder` is freed.
Status folder_lock(Arena *holder, Diags *diags, const char *folder);

typedef struct OutputFile {
    const char *name;
    Buf contents;
} OutputFile;

// Files waiting in memory. Start with `OutputFiles files = {.arena = arena}`.
typedef struct OutputFiles {
    Arena *arena;
    VEC(OutputFile *) list;
} OutputFiles;

// Adds an empty file. The name is ours or the user's, never one read from a graph.
Buf *files_add(OutputFiles *files, const char *name);
// Writes each file beside its target, then renames them all, so a failure leaves the targets as
// they were. Names are relative to `directory`, which is created, or taken as they are if NULL.
Status files_commit(const OutputFiles *files, Diags *diags, const char *directory);
