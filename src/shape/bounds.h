// Comparisons of symbolic sizes that draw on what a graph's views show: if it takes row 2 of
// s0 rows, there are at least 3. Dumps leave out the tracer's guards, which would say so.
#pragma once

#include "shape/layout.h"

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
Dim bounds_simplify(const Bounds *bounds, Dim d); // Min(2, s0) to 2
Dim dim_substitute(Context *ctx, Dim d, const Symbol *symbol, Dim value);
// layout_covers, layout_disjoint and layout_is_injective, on the same terms.
bool bounds_cover(const Bounds *bounds, const Layout *outer, const Layout *inner);
bool bounds_disjoint(const Bounds *bounds, const Layout *a, const Layout *b);
bool bounds_injective(const Bounds *bounds, const Layout *layout);
