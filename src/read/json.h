// The reader of graphopt's own JSON format (docs/format.md).
#pragma once

#include "ir/module.h"
#include "support/file.h"

// Reads one module from UTF-8 text. It has not been verified.
Status json_read_module(Context *ctx, const char *path, Bytes text, Module **module);
