// A set of cases: finding them, running each in a process of its own, and reporting.
#pragma once

#include "tools/graphopt/test/judge.h"

typedef struct SuiteCase {
    const char *path;
    CaseVerdict verdict;
    const char *report; // why it failed
    double seconds;
} SuiteCase;

typedef struct Suite {
    Arena *arena;
    VEC(SuiteCase) entries;
    uint32_t counts[CASE_UPDATED + 1]; // by verdict
} Suite;

// Adds a file, or every *.case below a folder, in order of name.
Status suite_add(Suite *suite, Diags *diags, const char *path);
// A case that crashes, or takes over `timeout` seconds, fails.
void suite_run(Suite *suite, uint32_t jobs, uint32_t timeout, bool update);

void suite_write_text(Buf *out, const Suite *suite, bool verbose);
void suite_write_tap(Buf *out, const Suite *suite);
void suite_write_junit(Buf *out, const Suite *suite);

// Writes a case that expects what the command's options do to the graph in `operand` today.
Status case_create(Cli *cli, const char *operand, const char *path);
