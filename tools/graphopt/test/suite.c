#include "tools/graphopt/test/suite.h"

#include "support/limits.h"
#include "support/units.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// A child's exit status is this plus its verdict, which a sanitizer's exit cannot be taken for.
enum { VERDICT_BASE = 100, LONGEST_REPORT = 1 << 16 };

static void close_folder(void *folder) {
    closedir(folder);
}

static Status cannot_read(Diags *diags, const char *path) {
    return diag_bad_input(diags, (Place){path}, "cannot-read", "cannot read it: %s",
                          strerror(errno));
}

static Status add_folder(Suite *suite, Diags *diags, const char *path, uint32_t depth) {
    DIR *folder = opendir(path);
    if (!folder)
        return cannot_read(diags, path);
    Arena *scratch = arena_new(suite->arena);
    arena_defer(scratch, close_folder, folder);
    VEC(const char *) paths = {0};
    for (struct dirent *item; (item = readdir(folder));)
        if (item->d_name[0] != '.')
            VEC_PUSH(suite->arena, paths,
                     arena_printf(suite->arena, "%s%s%s", path, text_ends(path, "/") ? "" : "/",
                                  item->d_name));
    arena_free(scratch);
    if (paths.count)
        qsort((void *)paths.items, paths.count, sizeof *paths.items, compare_texts);
    Status status = STATUS_OK;
    for (uint32_t i = 0; i < paths.count && status == STATUS_OK; i++) {
        struct stat info;
        bool is_folder = lstat(paths.items[i], &info) == 0 && S_ISDIR(info.st_mode);
        if (is_folder && depth < LIMIT_NESTING)
            status = add_folder(suite, diags, paths.items[i], depth + 1);
        else if (text_ends(paths.items[i], ".case"))
            VEC_PUSH(suite->arena, suite->entries, (SuiteCase){paths.items[i]});
    }
    return status;
}

Status suite_add(Suite *suite, Diags *diags, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0)
        return cannot_read(diags, path);
    uint32_t count = suite->entries.count;
    if (!S_ISDIR(info.st_mode))
        VEC_PUSH(suite->arena, suite->entries, (SuiteCase){path});
    else if (add_folder(suite, diags, path, 0) != STATUS_OK)
        return STATUS_BAD_INPUT;
    if (suite->entries.count == count)
        return diag_bad_input(diags, (Place){path}, "no-cases", "there is no *.case file in it");
    return STATUS_OK;
}

typedef struct Worker {
    pid_t pid; // 0 if it is idle
    SuiteCase *entry;
    FILE *log; // what the child prints, its report included
    double start;
} Worker;

static _Noreturn void run_child(Suite *suite, const Worker *worker, uint32_t timeout, bool update) {
    dup2(fileno(worker->log), STDOUT_FILENO);
    dup2(fileno(worker->log), STDERR_FILENO);
    jmp_buf trap;
    if (setjmp(trap)) {
        dprintf(STDERR_FILENO, "%s: out of memory\n", worker->entry->path);
        _exit(VERDICT_BASE + CASE_FAILED);
    }
    arena_set_trap(suite->arena, &trap);
    signal(SIGALRM, SIG_DFL);
    alarm(timeout);
    Buf report = {.arena = suite->arena};
    CaseVerdict verdict = case_judge(suite->arena, worker->entry->path, update, &report);
    dprintf(STDOUT_FILENO, "%s", buf_text(&report));
    _exit(VERDICT_BASE + (int)verdict);
}

static void settle(Suite *suite, SuiteCase *entry, CaseVerdict verdict, const char *report) {
    entry->verdict = verdict;
    entry->report = report;
    suite->counts[verdict]++;
}

static bool start(Suite *suite, Worker *worker, SuiteCase *entry, uint32_t timeout, bool update) {
    *worker = (Worker){0, entry, tmpfile(), clock_seconds()};
    pid_t pid = worker->log ? fork() : -1;
    if (pid == 0)
        run_child(suite, worker, timeout, update);
    if (pid > 0) {
        worker->pid = pid;
        return true;
    }
    const char *reason = strerror(errno);
    if (worker->log)
        fclose(worker->log);
    settle(suite, entry, CASE_FAILED,
           arena_printf(suite->arena, "%s: cannot start it: %s\n", entry->path, reason));
    return false;
}

static void finish(Suite *suite, Worker *worker, int status, uint32_t timeout) {
    char text[LONGEST_REPORT];
    ssize_t size = pread(fileno(worker->log), text, sizeof text, 0);
    fclose(worker->log);
    worker->pid = 0;
    Buf report = {.arena = suite->arena};
    buf_add(&report, text, size > 0 ? (size_t)size : 0);
    if (size == sizeof text)
        buf_puts(&report, "...\n");
    const char *path = worker->entry->path;
    int verdict = WIFEXITED(status) ? WEXITSTATUS(status) - VERDICT_BASE : -1;
    bool judged = verdict >= 0 && verdict <= CASE_UPDATED;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        buf_printf(&report, "%s: it took over %u seconds (see --timeout)\n", path, timeout);
    else if (WIFSIGNALED(status))
        buf_printf(&report, "%s: graphopt crashed: %s\n", path, strsignal(WTERMSIG(status)));
    else if (!judged)
        buf_printf(&report, "%s: graphopt crashed with status %d\n", path, WEXITSTATUS(status));
    worker->entry->seconds = clock_seconds() - worker->start;
    settle(suite, worker->entry, judged ? (CaseVerdict)verdict : CASE_FAILED, buf_text(&report));
}

void suite_run(Suite *suite, uint32_t jobs, uint32_t timeout, bool update) {
    Worker *workers = NEW(suite->arena, Worker, jobs);
    uint32_t next = 0, busy = 0;
    fflush(NULL);
    signal(SIGCHLD, SIG_DFL); // if it were ignored, there would be no status to wait for
    while (next < suite->entries.count || busy) {
        for (uint32_t w = 0; w < jobs && next < suite->entries.count; w++)
            if (!workers[w].pid)
                busy += start(suite, &workers[w], &suite->entries.items[next++], timeout, update);
        int status = 0;
        pid_t pid = busy ? wait(&status) : -1;
        for (uint32_t w = 0; w < jobs; w++)
            if (workers[w].pid && workers[w].pid == pid) {
                finish(suite, &workers[w], status, timeout);
                busy--;
            }
    }
}
