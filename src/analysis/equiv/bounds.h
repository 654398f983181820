// Comparisons of symbolic sizes that draw on what the original's views show: if it takes row 2 of
// s0 rows, there are at least 3. Dumps leave out the tracer's guards, which would say so.
#pragma once

#include "ir/graph.h"

// The symbol is at least `least`.
typedef struct Bound {
    const Symbol *symbol;
    Dim least;
} Bound;

typedef struct Bounds {
    Context *ctx;
    VEC(Bound) constant; // one per symbol
    VEC(Bound) symbolic;
} Bounds;

Bounds bounds_learn(Arena *arena, const Graph *g);
// True only if it holds whenever that graph runs without raising.
bool bounds_le(const Bounds *bounds, Dim a, Dim b);
bool bounds_lt(const Bounds *bounds, Dim a, Dim b);
