// Walks the outer levels of a JSON text, and hands cJSON one element at a time: a tree of the
// whole file would take eight times its size.
#pragma once

#include "ir/context.h"
#include "support/file.h"

#include <cjson/cJSON.h>

typedef struct JsonCursor {
    Context *ctx;
    Arena *arena;
    const char *path;
    Bytes text;
    const char *malformed_code; // of the diagnostic for a syntax error
    size_t at;
    size_t start;               // of the latest element or key; errors point here
    cJSON *tree;                // the latest element
    bool failed;                // after the first error every call does nothing
    size_t counted, line_start; // for cursor_place
    uint32_t line;
} JsonCursor;

// The cursor lives in `arena`, and frees its tree with it.
JsonCursor *cursor_new(Context *ctx, Arena *arena, const char *path, Bytes text);
Place cursor_place(JsonCursor *c); // of the latest element
// Reports the first error only. Returns false.
__attribute__((format(printf, 3, 4))) bool cursor_fail(JsonCursor *c, const char *code,
                                                       const char *format, ...);

// Loop with `for (bool first = true; (key = cursor_member(c, &first));)`, taking each value.
Str cursor_member(JsonCursor *c, bool *first);
bool cursor_item(JsonCursor *c, bool *first);
// Parses the next value. Valid until the next call; NULL on an error.
const cJSON *cursor_value(JsonCursor *c);
void cursor_skip(JsonCursor *c);
void cursor_expect_utf8(JsonCursor *c); // of the whole text
void cursor_expect_end(JsonCursor *c);

// Takes the value of a member that the reader does not know, and appends `,"key":value` to `extra`.
void cursor_keep_member(JsonCursor *c, Str key, Buf *extra);
// The same text for the members of the latest element that are not among `known`; NULL if none.
Str cursor_unknown_members(JsonCursor *c, const char *const *known);
