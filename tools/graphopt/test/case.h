// A test case: a graph among `# DIRECTIVE: text` lines. docs/regression-tests.md has the format.
#pragma once

#include "ir/value.h"
#include "support/file.h"

typedef enum CheckKind {
    CHECK_LATER,
    CHECK_NEXT,
    CHECK_SAME,
    CHECK_NOT,
    CHECK_DAG,
    CHECK_LABEL
} CheckKind;

typedef struct CheckLine {
    CheckKind kind;
    uint32_t line, count; // it must match `count` times over
    const char *pattern;
} CheckLine;

typedef struct ExpectedDiagnostic {
    Severity severity;
    uint32_t line;
    const char *code, *text; // the text may be empty
} ExpectedDiagnostic;

typedef enum BoundKind { BOUND_NO_CLONES, BOUND_REPORT } BoundKind;

// Which results of comparing the report's value with the bound's are allowed.
enum { ALLOW_LESS = 1, ALLOW_EQUAL = 2, ALLOW_GREATER = 4 };

typedef struct CaseBound {
    BoundKind kind;
    uint32_t line;
    const char *text; // as it was written
    const char *path, *value;
    unsigned allowed;
} CaseBound;

typedef struct RunLine {
    uint32_t line;
    const char *text;
    VEC(const char *) words;
} RunLine;

typedef struct Case {
    const char *path;
    VEC(RunLine) runs; // each must meet every expectation
    VEC(CheckLine) checks;
    VEC(ExpectedDiagnostic) diagnostics;
    VEC(CaseBound) bounds;
    Status status;
    const char *input;    // the graph's file, if it is not in the case; else NULL
    const char *output;   // the whole expected output, or NULL
    uint32_t output_line; // of the first OUTPUT
    Bytes graph;          // the text with each directive emptied, so that lines keep their numbers
} Case;

// Touches no file. A malformed case is STATUS_BAD_INPUT, with a diagnostic.
Status case_parse(Arena *arena, Diags *diags, const char *path, Bytes text, Case *result);
// Appends `text` as OUTPUT lines.
void case_write_output(Buf *out, const char *text);
// Appends the case with `output` in place of its OUTPUT lines.
void case_replace_output(Buf *out, Bytes text, const char *output);
// Appends a word so that RUN, or a shell, reads it back.
void case_quote(Buf *out, const char *word);
