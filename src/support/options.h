// Named settings. Each pass, reader, emitter and command declares its own in a table; the command
// line (`--max-peak=8GiB`), a pipeline (`partition{max-peak=8GiB}`) and the API all set them by
// name. Values are checked against the table when they are set, so reading one cannot fail.
#pragma once

#include "support/diag.h"

#include <stdbool.h>

typedef enum OptionKind {
    OPTION_FLAG,     // bare, or =true / =false
    OPTION_INT,      // not negative
    OPTION_NUMBER,   // finite, not negative
    OPTION_FRACTION, // 0 to 1
    OPTION_SIZE,     // bytes, with an optional unit
    OPTION_CHOICE,   // one of the words in `value`, separated by |
    OPTION_TEXT,     // may be given several times
} OptionKind;

// Tables end with a zeroed row.
typedef struct OptionSpec {
    const char *name;
    OptionKind kind;
    const char *value; // what --help shows after the =
    const char *help;  // one line
} OptionSpec;

typedef struct Setting {
    const char *name, *value;
    bool read; // by one of the functions below; the command warns of those that never are
} Setting;

typedef struct Options {
    Arena *arena;
    VEC(Setting) settings; // the last of a name wins; lower the count to end a scope
} Options;

const OptionSpec *option_find(const OptionSpec *table, const char *name); // table may be NULL
// Checks `value` (NULL for a bare flag) and records it.
Status option_set(Options *options, Diags *diags, const OptionSpec *spec, const char *value);

const char *option_read(Setting *setting); // its value, for code that walks the settings itself
bool option_given(const Options *options, const char *name);
bool option_flag(const Options *options, const char *name, bool fallback);
int64_t option_int(const Options *options, const char *name, int64_t fallback); // INT or SIZE
double option_number(const Options *options, const char *name, double fallback);
const char *option_text(const Options *options, const char *name, const char *fallback);
// Each value of a repeated option in turn, then NULL. Start with *cursor = 0.
const char *option_next(const Options *options, const char *name, uint32_t *cursor);
