// The interned polynomials behind symbolic Dims. Only the dim_*.c files include this.
#pragma once

#include "ir/dim.h"

// Beyond these an expression becomes DIM_UNKNOWN. The weight also bounds recursion over one.
enum { POLY_MAX_TERMS = 48, POLY_MAX_DEGREE = 12, POLY_MAX_WEIGHT = 16384 };

typedef struct Poly {
    const DimTerm *terms; // by falling degree, then by their atoms' indices
    uint32_t count, index, weight;
    Str spelling; // as it was first read, or NULL
} Poly;

// A polynomial being built. Start with `count` and `overflowed` at 0.
typedef struct Sum {
    uint32_t count;
    bool overflowed;
    struct SumTerm {
        int64_t coefficient;
        uint32_t count;
        const DimAtom *atoms[POLY_MAX_DEGREE];
    } terms[POLY_MAX_TERMS];
} Sum;

typedef struct SumTerm SumTerm;

Poly *poly_of(const Context *ctx, Dim symbolic);
// Adds `factor` times `d`, which must be known.
void sum_add(const Context *ctx, Sum *sum, Dim d, const SumTerm *factor);
void sum_of(const Context *ctx, Sum *sum, Dim d);
Dim sum_intern(Context *ctx, const Sum *sum);
// Whether the atoms of `divisor` are among those of `term`; if so `rest` gets the others.
bool term_divides(const SumTerm *divisor, const SumTerm *term, SumTerm *rest);
// The application as it stands, with no simplification.
Dim atom_apply(Context *ctx, Str function, const Dim *args, uint32_t count);
