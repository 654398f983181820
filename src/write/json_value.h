// The JSON format's exact encoding of arguments and sizes, and plain JSON.
#pragma once

#include "ir/graph.h"

void json_write_text(Buf *out, const char *text);
void json_write_dim(Buf *out, const Context *ctx, Dim d);
// It stands where an operand's name belongs. No other control character is written bare.
#define JSON_OPERAND '\1'
void json_write_argument(Buf *out, const Context *ctx, const Value *v);
// A dict with string keys, as an object of arguments.
void json_write_keywords(Buf *out, const Context *ctx, const Value *dict);
// A tree of dicts, lists, strings and numbers as ordinary JSON: indented, or on one line.
void json_write_plain(Buf *out, const Context *ctx, const Value *value, bool indent);
