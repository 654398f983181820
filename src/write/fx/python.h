// Python's lexical forms. Whatever bytes these are given, they write one well-formed token or
// expression on one line.
#pragma once

#include "support/buf.h"

#include <stdbool.h>

bool python_is_identifier(const char *text, size_t length); // ASCII, and not a keyword
// A literal between `quote`s.
void python_string(Buf *out, const char *text, size_t length, char quote);
// The text of a comment, after its #.
void python_comment(Buf *out, const char *text);
// `base.a.b` for the path "a.b", with getattr for parts that are not identifiers. The base is what
// `out` holds from offset `base` on.
void python_attributes(Buf *out, size_t base, const char *path);
// Whether `text` can stand as one argument of a call without reaching beyond it.
bool python_is_enclosed(const char *text, size_t length);
