// Matches a case's CHECK lines against an output, as FileCheck does.
#pragma once

#include "tools/graphopt/test/case.h"

// On failure, appends an explanation that shows the output around the place.
bool patterns_match(Arena *arena, const Case *c, const char *output, Buf *failure);
