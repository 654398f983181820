#include "tools/graphopt/reproducer.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A signal handler can reach nothing but globals.
static struct {
    const Cli *cli;
    int argc;
    char **argv;
    pid_t owner;
    char path[PATH_MAX];
    char stack[1 << 16];
} armed;

static void say(const char *text) {
    file_write_all(STDERR_FILENO, text, strlen(text));
}

// As a shell reads it back.
static void say_word(const char *word) {
    static const char plain[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-=,./:+";
    bool quote = !*word || word[strspn(word, plain)];
    say(quote ? " '" : " ");
    for (const char *c = word; *c; c++)
        say(*c == '\'' ? "'\\''" : (char[]){*c, '\0'});
    say(quote ? "'" : "");
}

void reproducer_write(void) {
    const Cli *cli = armed.cli;
    if (!cli || !cli->input.data)
        return;
    int file = open(armed.path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        return;
    int error = file_write_all(file, cli->input.data, cli->input.size);
    if (close(file) != 0 || error) {
        unlink(armed.path);
        return;
    }
    say("graphopt: note: this is a bug in graphopt. Please report it with the file in this "
        "command, which reproduces it [reproducer]\n    graphopt");
    for (int i = 1; i < armed.argc; i++) {
        bool is_input = armed.argv[i] == cli->input_operand;
        say_word(is_input ? armed.path : armed.argv[i]);
        say(is_input ? cli->input_operand + strlen(cli->input_path) : ""); // the :N
    }
    say("\n");
}

static void on_crash(int number) {
    // A child that lays out a picture may crash; its parent reports that.
    if (getpid() == armed.owner) {
        say("graphopt: error: graphopt crashed; nothing is written [internal-error]\n");
        reproducer_write();
    }
    raise(number);
}

void reproducer_arm(const Cli *cli, int argc, char **argv) {
    const char *directory = getenv("TMPDIR");
    armed.cli = cli;
    armed.argc = argc;
    armed.argv = argv;
    armed.owner = getpid();
    snprintf(armed.path, sizeof armed.path, "%s/graphopt-reproducer-%ld.graph",
             directory && *directory ? directory : "/tmp", (long)armed.owner);

    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK | SA_RESETHAND};
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & SS_DISABLE))
        sigaltstack(&(stack_t){.ss_sp = armed.stack, .ss_size = sizeof armed.stack}, NULL);
    for (size_t i = 0; i < COUNT_OF(crashes); i++) {
        struct sigaction present; // a sanitizer's handler says more than ours
        if (sigaction(crashes[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(crashes[i], &action, NULL);
    }
}
