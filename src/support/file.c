#include "support/file.h"

#include "support/limits.h"
#include "support/str.h"
#include "support/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { LOCK_PATIENCE_SECONDS = 60 };

static Status system_error(Diags *diags, const char *code, const char *verb, const char *path,
                           int error) {
    char buffer[128];
    return diag_bad_input(diags, NOWHERE, code, "cannot %s '%s': %s", verb, path,
                          strerror_r(error, buffer, sizeof buffer));
}

static void close_descriptor(void *descriptor) {
    close((int)(intptr_t)descriptor);
}

// Returns 0, an errno, or EFBIG beyond the limit.
static int read_all(int descriptor, Buf *buf) {
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        if ((size_t)status.st_size > LIMIT_INPUT_BYTES)
            return EFBIG;
        buf_reserve(buf, (size_t)status.st_size + 1);
    }
    while (buf->size <= LIMIT_INPUT_BYTES) {
        if (buf->capacity - buf->size < 2) {
            // Grow by half, and never far past the limit, so that an endless stream is refused
            // for its size rather than for lack of memory.
            size_t capacity = buf->capacity + buf->capacity / 2 + (1 << 16);
            capacity = capacity > LIMIT_INPUT_BYTES ? LIMIT_INPUT_BYTES + 2 : capacity;
            buf->data = arena_grow(buf->arena, buf->data, buf->capacity, capacity);
            buf->capacity = capacity;
        }
        ssize_t got = read(descriptor, buf->data + buf->size, buf->capacity - buf->size - 1);
        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return errno;
        buf->size += got < 0 ? 0 : (size_t)got;
    }
    return EFBIG;
}

Status file_read(Arena *arena, Diags *diags, const char *path, Bytes *bytes) {
    Arena *holder = arena_new(arena);
    int descriptor = STDIN_FILENO, error = 0;
    if (!text_is(path, "-")) {
        descriptor = open(path, O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            error = errno;
        else
            arena_defer(holder, close_descriptor, (void *)(intptr_t)descriptor);
    }
    Buf buf = {.arena = arena};
    error = error ? error : read_all(descriptor, &buf);
    arena_free(holder);
    if (error == EFBIG)
        return diag_bad_input(diags, (Place){path}, "too-large", "the input is larger than %s",
                              format_bytes(LIMIT_INPUT_BYTES).text);
    if (error)
        return system_error(diags, "cannot-read", "read", path, error);
    *bytes = (Bytes){buf_text(&buf), buf.size};
    return STATUS_OK;
}

int file_write_all(int descriptor, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(descriptor, data, size);
        if (written < 0 && errno != EINTR)
            return errno;
        if (written > 0) {
            data += written;
            size -= (size_t)written;
        }
    }
    return 0;
}

const char *file_resolve(Arena *arena, const char *path) {
    char resolved[PATH_MAX];
    const char *whole = path[0] == '/' ? "/" : realpath(".", resolved) ? resolved : ".";
    whole = arena_printf(arena, "%s", whole);
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        const char *slash = strrchr(whole, '/');
        if (length == 2 && text_starts(path, "..") && slash)
            whole = arena_strndup(arena, whole, slash == whole ? 1 : (size_t)(slash - whole));
        else if (length != 1 || path[0] != '.')
            whole =
                arena_printf(arena, "%s/%.*s", text_is(whole, "/") ? "" : whole, (int)length, path);
        if (realpath(whole, resolved))
            whole = arena_printf(arena, "%s", resolved);
    }
    return whole;
}

bool file_same(const char *a, const char *b) {
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && S_ISREG(x.st_mode) && x.st_dev == y.st_dev &&
           x.st_ino == y.st_ino;
}

bool file_is_replaced(const char *path) {
    struct stat status;
    // /dev/stdout may lead to a regular file that the shell holds open.
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && !text_starts(path, "/dev/std") &&
           !text_starts(path, "/dev/fd/");
}

// Each file that we write carries its size and time in this attribute, so that an edit shows.
// tools/python/graphopt/files.py does the same.
static const char stamp_attribute[] = "user.graphopt";

typedef struct Stamp {
    char text[64];
} Stamp;

static Stamp stamp_of(const struct stat *status) {
    Stamp stamp;
    snprintf(stamp.text, sizeof stamp.text, "%lld %lld%09ld", (long long)status->st_size,
             (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    return stamp;
}

bool file_is_ours(const char *path) {
    struct stat status;
    Stamp found = {0};
    return lstat(path, &status) == 0 &&
           lgetxattr(path, stamp_attribute, found.text, sizeof found.text - 1) > 0 &&
           text_is(found.text, stamp_of(&status).text);
}

Buf *files_add(OutputFiles *files, const char *name) {
    OutputFile *file = NEW(files->arena, OutputFile, 1);
    file->name = arena_strndup(files->arena, name, strlen(name));
    file->contents.arena = files->arena;
    VEC_PUSH(files->arena, files->list, file);
    return &file->contents;
}

// A file on its way to the disk.
typedef struct Pending {
    const Buf *contents;
    char *target;
    char *temporary; // NULL for a device or a pipe, which is written directly
    int mode;        // of the file that it replaces, or -1
    bool created;
} Pending;

static Pending plan(Arena *arena, const OutputFile *file, const char *directory, uint32_t index) {
    Pending pending = {.contents = &file->contents, .mode = -1};
    pending.target = directory ? arena_printf(arena, "%s/%s", directory, file->name)
                               : arena_printf(arena, "%s", file->name);
    struct stat status;
    if (stat(pending.target, &status) == 0) {
        if (!file_is_replaced(pending.target))
            return pending;
        char resolved[PATH_MAX];
        if (realpath(pending.target, resolved))
            pending.target = arena_printf(arena, "%s", resolved);
        pending.mode = (int)(status.st_mode & 0777);
    }
    pending.temporary = arena_printf(arena, "%s.%ld-%u.tmp", pending.target, (long)gettid(), index);
    return pending;
}

static int make_parents(char *path) {
    for (char *slash = *path ? strchr(path + 1, '/') : NULL; slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int error = mkdir(path, 0777) == 0 || errno == EEXIST ? 0 : errno;
        *slash = '/';
        if (error)
            return error;
    }
    return 0;
}

Status folder_lock(Arena *holder, Diags *diags, const char *folder) {
    int error = make_parents(arena_printf(holder, "%s/", folder));
    if (error)
        return system_error(diags, "cannot-write", "write", folder, error);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) // writing its files will say what is wrong
        return STATUS_OK;
    arena_defer(holder, close_descriptor, (void *)(intptr_t)descriptor);
    double deadline = clock_seconds() + LOCK_PATIENCE_SECONDS;
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (clock_seconds() > deadline)
            return diag_bad_input(diags, NOWHERE, "cannot-write",
                                  "another process has kept '%s' locked for %d seconds", folder,
                                  LOCK_PATIENCE_SECONDS);
        usleep(1000);
    }
    return STATUS_OK;
}

static int write_pending(Pending *pending) {
    int descriptor;
    if (pending->temporary) {
        int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
        descriptor = open(pending->temporary, flags, 0666);
        if (descriptor < 0 && errno == ENOENT) {
            int error = make_parents(pending->temporary);
            if (error)
                return error;
            descriptor = open(pending->temporary, flags, 0666);
        }
        pending->created = descriptor >= 0;
    } else {
        descriptor = open(pending->target, O_WRONLY | O_APPEND | O_CLOEXEC);
    }
    if (descriptor < 0)
        return errno;
    if (pending->mode >= 0)
        fchmod(descriptor, (mode_t)pending->mode);
    int error = file_write_all(descriptor, pending->contents->data, pending->contents->size);
    struct stat status;
    if (pending->temporary && fstat(descriptor, &status) == 0) {
        Stamp stamp = stamp_of(&status);
        fsetxattr(descriptor, stamp_attribute, stamp.text, strlen(stamp.text), 0);
    }
    return close(descriptor) != 0 && !error ? errno : error;
}

// Returns 0, or an errno and the file that it is about.
static int replace_all(Pending *files, uint32_t count, uint32_t *culprit) {
    // An interrupt waits until the files are all there or all gone.
    sigset_t held, before;
    sigemptyset(&held);
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaddset(&held, signals[i]);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    int error = 0;
    for (uint32_t i = 0; i < count && !error; i++)
        if (files[i].temporary)
            error = write_pending(&files[ *culprit = i]);
    for (uint32_t i = 0; i < count; i++) {
        if (!files[i].created)
            continue;
        if (!error && rename(files[i].temporary, files[i].target) != 0) {
            error = errno;
            *culprit = i;
        }
        if (error)
            unlink(files[i].temporary);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

Status files_commit(const OutputFiles *files, Diags *diags, const char *directory) {
    uint32_t count = files->list.count, culprit = 0;
    Pending *pending = NEW(files->arena, Pending, count);
    for (uint32_t i = 0; i < count; i++)
        pending[i] = plan(files->arena, files->list.items[i], directory, i);
    // Devices go first: they may block, and a directory in a file's way fails here.
    int error = 0;
    for (uint32_t i = 0; i < count && !error; i++)
        if (!pending[i].temporary)
            error = write_pending(&pending[culprit = i]);
    error = error ? error : replace_all(pending, count, &culprit);
    return error ? system_error(diags, "cannot-write", "write", pending[culprit].target, error)
                 : STATUS_OK;
}
