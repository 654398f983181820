#include "tools/graphopt/reduce/failure.h"

#include "ir/verify.h"
#include "support/arith.h"
#include "support/hash.h"
#include "support/units.h"
#include "tools/graphopt/reduce/cut.h"
#include "tools/graphopt/reduce/script.h"
#include "tools/graphopt/test/case.h"
#include "write/json.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_TIMEOUT = 600,
    LEAST_TIMEOUT = 10,
    TIMEOUT_FACTOR = 10, // times what the first trial took
    OUTPUT_KEPT = 1 << 20,
};

// A message without its numbers and the names of nodes, which change as the graph shrinks.
static uint64_t skeleton(const Failure *f, const char *text, size_t length) {
    uint64_t key = 0;
    for (size_t i = 0, end; i < length; i = end) {
        for (end = i; end < length && char_is_name(text[end]);)
            end++;
        if (end == i) {
            key = hash_mix(key, (unsigned char)text[end++]);
            continue;
        }
        bool varies =
            map_get(&f->names, MAP_KEY(pool_find(&f->cli->ctx->strings, text + i, end - i))) !=
            MAP_NONE;
        for (size_t k = i; k < end; k++)
            varies |= text[k] >= '0' && text[k] <= '9';
        key = hash_mix(key, varies ? 0 : hash_bytes(text + i, end - i));
    }
    return key;
}

static bool matches(const Failure *f, const char *text) {
    return regexec(f->match, text, 0, NULL, 0) == 0;
}

static Symptom diagnostic_symptom(const Failure *f, const Diagnostic *d) {
    Symptom symptom = {SYMPTOM_DIAGNOSTIC, .key = hash_bytes(d->code, strlen(d->code))};
    if (!f->match)
        symptom.key = hash_mix(hash_mix(symptom.key, MAP_PAIR(d->place.line, d->place.column)),
                               skeleton(f, d->message, strlen(d->message)));
    snprintf(symptom.words, sizeof symptom.words, "[%s] %s", d->code, d->message);
    return symptom;
}

// The wanted diagnostic, or if none is wanted yet the first error, or failing that warning.
static Symptom find_diagnostic(const Failure *f, const Diags *diags) {
    int least = f->code || f->match ? SEVERITY_NOTE : SEVERITY_WARNING;
    for (int severity = SEVERITY_ERROR; severity >= least; severity--)
        for (uint32_t i = 0; i < diags->list.count; i++) {
            const Diagnostic *d = &diags->list.items[i];
            if (!d->code || (int)d->severity != severity ||
                (f->code && !text_is(d->code, f->code)) || (f->match && !matches(f, d->message)))
                continue;
            Symptom symptom = diagnostic_symptom(f, d);
            if (f->wanted.kind == SYMPTOM_NONE || f->wanted.key == symptom.key)
                return symptom;
        }
    return (Symptom){SYMPTOM_NONE};
}

static _Noreturn void run_passes(const Failure *f, const Graph *g, int result) {
    Context *ctx = f->cli->ctx;
    jmp_buf trap;
    if (setjmp(trap))
        _exit(STATUS_BAD_INPUT);
    arena_set_trap(ctx->arena, &trap);
    Module *module = module_around(f->module, g);
    ctx->diags.list.count = 0;
    Symptom symptom = {SYMPTOM_NONE};
    if (module_verify(module)) {
        pipeline_run(f->cli->pipeline, module);
        symptom = find_diagnostic(f, &ctx->diags);
    }
    _exit(file_write_all(result, (const char *)&symptom, sizeof symptom) ? STATUS_BAD_INPUT : 0);
}

// The graph's path goes in place of %s, or else at the end.
static const char *command_line(const Failure *f, Arena *arena) {
    Buf line = {.arena = arena};
    const char *rest = f->command;
    for (const char *mark; (mark = strstr(rest, "%s")); rest = mark + 2) {
        buf_add(&line, rest, (size_t)(mark - rest));
        case_quote(&line, f->file);
    }
    buf_puts(&line, rest);
    if (rest == f->command) {
        buf_putc(&line, ' ');
        case_quote(&line, f->file);
    }
    return buf_text(&line);
}

static _Noreturn void run_command(const Failure *f, const Graph *g, int log) {
    Arena *arena = f->cli->ctx->arena;
    jmp_buf trap;
    if (setjmp(trap))
        _exit(STATUS_BAD_INPUT);
    arena_set_trap(arena, &trap);
    Module *module = module_around(f->module, g);
    OutputFiles files = {.arena = arena};
    if (f->as_script)
        script_write(files_add(&files, f->file), module->main, f->kernels);
    else
        json_write_module(files_add(&files, f->file), module);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    signal(SIGPIPE, SIG_DFL);
    if (files_commit(&files, &f->cli->ctx->diags, NULL) == STATUS_OK)
        execl("/bin/sh", "sh", "-c", command_line(f, arena), (char *)NULL);
    dprintf(log, "cannot run it on %s: %s\n", f->file, strerror(errno));
    _exit(127);
}

static void read_command_output(const Failure *f, Arena *arena, int log, Symptom *symptom) {
    off_t end = lseek(log, 0, SEEK_END), start = end > OUTPUT_KEPT ? end - OUTPUT_KEPT : 0;
    char *text = NEW_RAW(arena, char, (size_t)max_i64(end - start, 0) + 1);
    size_t size = (size_t)max_i64(pread(log, text, (size_t)max_i64(end - start, 0), start), 0);
    for (size_t i = 0; i < size; i++)
        text[i] = text[i] ? text[i] : ' ';
    while (size && strchr(" \t\r\n", text[size - 1]))
        size--;
    text[size] = 0;
    const char *last = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    regmatch_t found;
    if (f->match && regexec(f->match, text, 1, &found, 0) != 0)
        symptom->kind = SYMPTOM_NONE;
    else if (f->match)
        last = arena_strndup(arena, text + found.rm_so, (size_t)(found.rm_eo - found.rm_so));
    else if (symptom->kind == SYMPTOM_EXIT && symptom->number != 0)
        symptom->key = skeleton(f, last, strlen(last));
    size_t used = strlen(symptom->words);
    if (*last && (f->match || symptom->key))
        snprintf(symptom->words + used, sizeof symptom->words - used, ": %s", last);
}

static sigset_t awaited_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

static void restore_signals(void *mask) {
    sigprocmask(SIG_SETMASK, mask, NULL);
}

// Between trials too, so that Ctrl-C at any moment keeps what has been reached.
static const sigset_t *hold_signals(Arena *arena) {
    sigset_t signals = awaited_signals(), *old = NEW(arena, sigset_t, 1);
    signal(SIGCHLD, SIG_DFL); // if it were ignored, there would be no status to wait for
    sigprocmask(SIG_BLOCK, &signals, old);
    arena_defer(arena, restore_signals, old);
    return old;
}

// Waits for the child, which leads a process group, and ends the group if time runs out.
static Symptom await(pid_t pid, uint32_t timeout) {
    sigset_t signals = awaited_signals();
    double deadline = clock_seconds() + timeout;
    int status = 0, received = sigtimedwait(&signals, NULL, &(struct timespec){0});
    bool late = false;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        late = timeout && clock_seconds() > deadline;
        if (late || received == SIGINT || received == SIGTERM) {
            kill(-pid, SIGKILL);
            waitpid(pid, &status, 0);
            break;
        }
        received = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 100000000});
    }
    Symptom symptom = {SYMPTOM_TIMEOUT, .words = "it does not end in time"};
    if (received == SIGINT || received == SIGTERM)
        return (Symptom){SYMPTOM_INTERRUPTED};
    if (!late && WIFSIGNALED(status)) {
        symptom = (Symptom){SYMPTOM_SIGNAL, WTERMSIG(status)};
        snprintf(symptom.words, sizeof symptom.words, "a crash (%s)", strsignal(symptom.number));
    } else if (!late) {
        symptom = (Symptom){SYMPTOM_EXIT, WEXITSTATUS(status)};
        snprintf(symptom.words, sizeof symptom.words, "exit status %d", symptom.number);
    }
    return symptom;
}

static Symptom try_graph(Failure *f, const Graph *g) {
    FILE *file = tmpfile();
    pid_t pid = file ? fork() : -1;
    if (pid == 0) {
        setpgid(0, 0);
        sigprocmask(SIG_SETMASK, f->old_mask, NULL);
        int nothing = open("/dev/null", O_RDWR);
        dup2(nothing, STDIN_FILENO);
        dup2(nothing, STDERR_FILENO);
        (f->command ? run_command : run_passes)(f, g, fileno(file));
    }
    Symptom symptom = {SYMPTOM_NONE};
    if (pid > 0) {
        setpgid(pid, pid);
        f->trials++;
        symptom = await(pid, f->timeout);
        f->interrupted = symptom.kind == SYMPTOM_INTERRUPTED;
    }
    Arena *arena = arena_new(f->cli->ctx->arena);
    if (f->command && (symptom.kind == SYMPTOM_EXIT || symptom.kind == SYMPTOM_SIGNAL))
        read_command_output(f, arena, fileno(file), &symptom);
    else if (symptom.kind == SYMPTOM_EXIT && symptom.number == 0 &&
             pread(fileno(file), &symptom, sizeof symptom, 0) != sizeof symptom)
        symptom.kind = SYMPTOM_NONE;
    arena_free(arena);
    if (file)
        fclose(file);
    return symptom;
}

bool failure_persists(Failure *f, const Graph *g) {
    Symptom symptom = try_graph(f, g);
    return symptom.kind == f->wanted.kind && symptom.number == f->wanted.number &&
           symptom.key == f->wanted.key;
}

static void release_regex(void *regex) {
    regfree(regex);
}

static void remove_folder(void *object) {
    const Failure *f = object;
    unlink(f->file);
    rmdir(f->folder);
}

static Status prepare(Failure *f, Arena *arena) {
    Context *ctx = f->cli->ctx;
    const char *pattern = option_text(&ctx->options, "match", NULL);
    if (!f->command == !f->cli->pipeline->steps.count || (f->command && f->code))
        return diag_bad_input(&ctx->diags, NOWHERE, "usage",
                              "say what fails: either --passes, perhaps with --code, or --command");
    if (pattern) {
        f->match = NEW(arena, regex_t, 1);
        if (regcomp(f->match, pattern, REG_EXTENDED | REG_NEWLINE))
            return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                                  "--match=%s is not a regular expression", pattern);
        arena_defer(arena, release_regex, f->match);
    }
    if (!f->command)
        return STATUS_OK;
    const char *temporary = getenv("TMPDIR");
    f->folder = mkdtemp(
        arena_printf(arena, "%s/graphopt-XXXXXX", temporary && *temporary ? temporary : "/tmp"));
    if (!f->folder)
        return diag_bad_input(&ctx->diags, NOWHERE, "cannot-write",
                              "cannot make a temporary folder: %s", strerror(errno));
    f->file = arena_printf(arena, "%s/graph.%s", f->folder, f->as_script ? "py" : "json");
    arena_defer(arena, remove_folder, NEW_COPY(arena, Failure, f, 1));
    return STATUS_OK;
}

// A command that fails whatever it is given would reduce any graph to nothing.
static bool fails_on_nothing(Failure *f) {
    Graph *empty = graph_new(f->module->main->module, GRAPH_PLAIN, f->module->main->name);
    graph_finish(empty, EMPTY_LIST);
    return failure_persists(f, empty);
}

Status failure_begin(Failure *f, Cli *cli, const Module *module, bool as_script, Arena *arena) {
    Context *ctx = cli->ctx;
    const Options *options = &ctx->options;
    *f = (Failure){cli,
                   module,
                   option_text(options, "command", NULL),
                   option_text(options, "code", NULL),
                   .as_script = as_script,
                   .kernels = f->kernels,
                   .timeout =
                       (uint32_t)min_i64(option_int(options, "timeout", FIRST_TIMEOUT), INT32_MAX),
                   .names = graph_names(arena, module->main)};
    Status status = prepare(f, arena);
    if (status != STATUS_OK)
        return status;
    f->old_mask = hold_signals(arena);
    double start = clock_seconds();
    f->wanted = try_graph(f, module->main);
    if (!option_given(options, "timeout") && f->wanted.kind != SYMPTOM_TIMEOUT)
        f->timeout = LEAST_TIMEOUT + (uint32_t)(TIMEOUT_FACTOR * (clock_seconds() - start));
    Place place = {module->path};
    if (f->interrupted)
        return diag_bad_input(&ctx->diags, place, "interrupted",
                              "interrupted before the first trial ended");
    if (f->wanted.kind == SYMPTOM_NONE)
        return diag_bad_input(&ctx->diags, place, "no-failure", "there is nothing to reduce: %s",
                              f->command
                                  ? "the command's output does not hold what --match asks for"
                              : f->code || f->match ? "the passes give no such diagnostic"
                                                    : "the passes give no error or warning");
    if ((f->command || f->wanted.kind == SYMPTOM_DIAGNOSTIC) && fails_on_nothing(f))
        return diag_bad_input(&ctx->diags, place, "no-failure",
                              "there is nothing to reduce: an empty graph gives the same (%s)",
                              f->wanted.words);
    return STATUS_OK;
}
