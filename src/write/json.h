// The writer of graphopt's JSON format (docs/format.md).
#pragma once

#include "ir/module.h"
#include "write/json_value.h"

void json_write_module(Buf *out, const Module *module);
