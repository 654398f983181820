// Sizes, strides and offsets: integers, or expressions over symbols.
//
// A Dim is a plain int64_t for a constant, and otherwise a handle to an interned polynomial whose
// variables are symbols and uninterpreted applications such as FloorDiv(s0, 2). Two known Dims are
// provably equal exactly when they are ==. Arithmetic on DIM_UNKNOWN, and arithmetic that would
// overflow, gives DIM_UNKNOWN.
#pragma once

#include "ir/context.h"

typedef int64_t Dim;

#define DIM_UNKNOWN INT64_MIN
#define DIM_LEAST_CONSTANT (INT64_MIN + ((int64_t)1 << 32))

static inline bool dim_is_constant(Dim d) {
    return d >= DIM_LEAST_CONSTANT;
}

static inline bool dim_is_symbolic(Dim d) {
    return d < DIM_LEAST_CONSTANT && d != DIM_UNKNOWN;
}

static inline bool dim_same(Dim a, Dim b) {
    return a == b && a != DIM_UNKNOWN;
}

// For integers from the input, which may fall in the handles' range.
static inline Dim dim_from_int(int64_t value) {
    return value < DIM_LEAST_CONSTANT ? DIM_LEAST_CONSTANT : value;
}

// The hint of a symbol that has none. PyTorch uses the same.
enum { DIM_DEFAULT_HINT = 4096 };

typedef struct Symbol {
    Str name;
    uint32_t index; // dense, in order of first mention
    bool has_hint;
    int64_t hint; // its value when the graph was traced, or what the user gave
    Str extra;    // JSON members that this version does not know
} Symbol;

Symbol *symbol_get(Context *ctx, Str name);
SymbolVec symbols_all(const Context *ctx);
Dim dim_symbol(Context *ctx, Str name);
Symbol *dim_as_symbol(const Context *ctx, Dim d); // NULL unless `d` is one bare symbol
// Appends the symbols that `d` mentions and `out` lacks.
void dim_collect_symbols(const Context *ctx, Dim d, Arena *arena, SymbolVec *out);

Dim dim_add(Context *ctx, Dim a, Dim b);
Dim dim_sub(Context *ctx, Dim a, Dim b);
Dim dim_mul(Context *ctx, Dim a, Dim b);
Dim dim_floordiv(Context *ctx, Dim a, Dim b);
Dim dim_mod(Context *ctx, Dim a, Dim b);
Dim dim_min(Context *ctx, Dim a, Dim b);
Dim dim_max(Context *ctx, Dim a, Dim b);
// Any function by its SymPy name; the ones above are simplified.
Dim dim_apply(Context *ctx, Str function, const Dim *args, uint32_t count);

// True only if it holds for all values. Symbols named s<N> are sizes, at least 1; others may be
// anything.
bool dim_le(Context *ctx, Dim a, Dim b);
bool dim_lt(Context *ctx, Dim a, Dim b);

// The value at the symbols' current hints, saturated. 0 for DIM_UNKNOWN.
int64_t dim_hint(const Context *ctx, Dim d);

// Reads an expression as SymPy prints it. DIM_UNKNOWN if it is malformed or beyond the limits.
Dim dim_parse(Context *ctx, const char *text, size_t length);
// Prints it as it was first read, or else in a form that dim_parse reads. "?" if unknown.
void dim_print(Buf *out, const Context *ctx, Dim d);
// Prints a form that depends only on the expression's value, not on its spelling or the context.
void dim_print_canonical(Buf *out, const Context *ctx, Dim d);

// The structure of a symbolic Dim, for code generators: a sum of terms, each a coefficient times a
// product of atoms. An atom is a symbol or an application; a power repeats its atom.
typedef struct DimAtom {
    Symbol *symbol; // or NULL, and then:
    Str function;   // "FloorDiv", "Mod", "Max", "Min", "Eq", ...; a float literal has no arguments
    uint32_t count;
    const Dim *args;
    uint32_t index, weight; // weight: the size of the expression written out
} DimAtom;

typedef struct DimTerm {
    int64_t coefficient;
    uint32_t count;
    const DimAtom *const *atoms;
} DimTerm;

const DimTerm *dim_terms(const Context *ctx, Dim symbolic, uint32_t *count);
