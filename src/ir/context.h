// What the modules of one job share: memory, interned objects, options and diagnostics. Interned
// objects (Str, Type, Op, Call, Source, Dim) compare with == within a context. A context belongs
// to one thread at a time; separate contexts share nothing.
#pragma once

#include "support/diag.h"
#include "support/options.h"
#include "support/str.h"

typedef VEC(struct Symbol *) SymbolVec;

// The symbolic sizes; see poly.h.
typedef struct DimTable {
    VEC(struct Poly *) polys;
    Set polys_by_terms, atoms;
    SymbolVec symbols;
    Map symbols_by_name;
} DimTable;

typedef struct Context {
    Arena *arena; // lives as long as the context; take temporaries from arena_new(arena)
    Diags diags;
    Options options;
    StrPool strings;
    bool strings_lent; // the public API has handed some out, so they must outlast the context
    Set types, calls, sources, ops; // each set's count bounds its members' `index`
    DimTable *dims;
    Map name_counters;
} Context;

Context *context_new(void);             // NULL if there is no memory
Context *context_within(Arena *parent); // freed with `parent` at the latest
void context_free(Context *ctx);

static inline Str intern_n(Context *ctx, const char *text, size_t length) {
    return pool_intern(&ctx->strings, text, length);
}

static inline Str intern(Context *ctx, const char *text) {
    return text ? intern_n(ctx, text, strlen(text)) : NULL;
}

// `stem`, or `stem_N`: a name that nothing in the context has yet.
Str fresh_name(Context *ctx, const char *stem);
