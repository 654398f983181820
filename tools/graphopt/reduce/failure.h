// The failure that a reduction keeps: a diagnostic of graphopt's, a crash, or what a command does.
// Each trial runs in a process of its own.
#pragma once

#include "tools/graphopt/command.h"

#include <regex.h>
#include <signal.h>

typedef enum SymptomKind {
    SYMPTOM_NONE,
    SYMPTOM_DIAGNOSTIC,
    SYMPTOM_EXIT,
    SYMPTOM_SIGNAL,
    SYMPTOM_TIMEOUT,
    SYMPTOM_INTERRUPTED,
} SymptomKind;

// What a trial did.
typedef struct Symptom {
    SymptomKind kind;
    int number;      // the exit status or signal
    uint64_t key;    // tells one diagnostic, or one last line of output, from another
    char words[400]; // for a person
} Symptom;

typedef struct Failure {
    Cli *cli;
    const Module *module;
    const char *command; // NULL to run the passes
    const char *code;    // of the diagnostic to keep; NULL for the first error
    regex_t *match;      // replaces the comparison of messages; may be NULL
    bool as_script;      // the command gets a Python script, not JSON
    const char *kernels; // for that script: the dump's own definitions; may be NULL
    uint32_t timeout;
    const char *folder, *file; // where the command finds the graph
    Map names;                 // of the original's nodes
    const sigset_t *old_mask;  // of signals, from before the reduction
    Symptom wanted;
    uint32_t trials;
    bool interrupted; // by Ctrl-C: keep what has been reached
} Failure;

// Reads the options and finds out how the module's graph fails. An error if it does not.
// `kernels` is the one member that the caller sets.
Status failure_begin(Failure *failure, Cli *cli, const Module *module, bool as_script,
                     Arena *arena);
bool failure_persists(Failure *failure, const Graph *g);
