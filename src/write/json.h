// The writer of graphopt's JSON format (docs/format.md).
#pragma once

#include "ir/module.h"
#include "write/json_value.h"

// With `lowered`, the graphs that would run are written with their marks lowered to mutating ops.
void json_write_module(Buf *out, const Module *module, bool lowered);
