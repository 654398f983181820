// Makes every plan of a problem run the same collectives in the same order.
#pragma once

#include "passes/partition/problem.h"

// Decides which of the forward's collectives the backward repeats, and fills in `repeats`.
void fix_collectives(Arena *arena, Problem *problem);

// The backward with its repeated collectives in the order of `repeats`.
U32Vec order_collectives(Arena *arena, const Problem *problem, U32Vec backward);
