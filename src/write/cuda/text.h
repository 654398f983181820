// C's lexical forms. Whatever bytes these are given, the result is one token in C and in C++.
#pragma once

#include "ir/context.h"

// A scope of identifiers. Start one with its context, arena and the stubs' prefix.
typedef struct CNames {
    Context *ctx;
    Arena *arena;
    const char *prefix;
    Map taken;
} CNames;

// An identifier like `wanted` that is new in the scope, and is no keyword, macro or name of ours.
const char *c_name(CNames *names, const char *wanted);
// The same, for text that will be put after a prefix.
const char *c_suffix(CNames *names, const char *wanted);
const char *c_string(Arena *arena, const char *text);  // with its quotes; NULL for NULL
const char *c_comment(Arena *arena, const char *text); // what goes between /* and */, shortened
const char *c_integer(Arena *arena, int64_t value);
const char *c_double(Arena *arena, double value);
// `static const uint64_t name[] = {...};` holding the bytes and then at least one zero.
void c_blob(Buf *out, const char *name, const char *bytes, size_t size);
