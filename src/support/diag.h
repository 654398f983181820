// Diagnostics. The library collects them; its caller prints them as
// `file:line:col: error: message [stable-code]`.
#pragma once

#include "support/buf.h"
#include "support/status.h"
#include "support/vec.h"

typedef enum Severity { SEVERITY_NOTE, SEVERITY_WARNING, SEVERITY_ERROR } Severity;

// A place in an input. Lines and columns count from 1; 0 and NULL mean unknown.
typedef struct Place {
    const char *file;
    uint32_t line, column;
} Place;

#define NOWHERE ((Place){0})

typedef struct Diagnostic {
    Severity severity;
    Place place;
    const char *code; // NULL on a note that continues the diagnostic before it
    const char *message;
    const char *excerpt; // optional: the input around the place, shown with a caret
    uint32_t caret;      // the caret's offset in the excerpt
} Diagnostic;

typedef struct Diags {
    Arena *arena;
    VEC(Diagnostic) list; // lower list.count to take back the latest
} Diags;

// `code` is a string literal in kebab-case. Scripts match on it, so it never changes.
__attribute__((format(printf, 5, 6))) void diag(Diags *diags, Severity severity, Place place,
                                                const char *code, const char *format, ...);
__attribute__((format(printf, 5, 0))) void diag_v(Diags *diags, Severity severity, Place place,
                                                  const char *code, const char *format,
                                                  va_list args);
// Reports an error and returns STATUS_BAD_INPUT.
__attribute__((format(printf, 4, 5))) Status
diag_bad_input(Diags *diags, Place place, const char *code, const char *format, ...);
// Gives the latest diagnostic an excerpt: the line of `text` that holds byte `offset`.
void diag_excerpt(Diags *diags, const char *text, size_t size, size_t offset);
// The line and column of byte `offset`. Linear in `offset`.
Place place_at(const char *file, const char *text, size_t offset);

const char *severity_name(Severity severity);
// Control characters from the input are shown as escapes, so they cannot drive a terminal.
void diag_format(Buf *out, const Diagnostic *diagnostic);
