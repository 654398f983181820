// The writer of graphopt's JSON format (docs/format.md), and of plain JSON.
#pragma once

#include "ir/module.h"

// With `lowered`, the graphs that would run are written with their marks lowered to mutating ops.
void json_write_module(Buf *out, const Module *module, bool lowered);
// A tree of dicts, lists, strings and numbers as ordinary JSON: indented, or on one line.
void json_write_plain(Buf *out, const Context *ctx, const Value *value, bool indent);
