#include "ir/poly.h"

#include "support/hash.h"

Poly *poly_of(const Context *ctx, Dim symbolic) {
    return ctx->dims->polys.items[symbolic - DIM_UNKNOWN - 1];
}

const DimTerm *dim_terms(const Context *ctx, Dim symbolic, uint32_t *count) {
    const Poly *poly = poly_of(ctx, symbolic);
    *count = poly->count;
    return poly->terms;
}

static int compare_terms(const SumTerm *a, const SumTerm *b) {
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    for (uint32_t i = 0; i < a->count; i++)
        if (a->atoms[i] != b->atoms[i])
            return a->atoms[i]->index < b->atoms[i]->index ? -1 : 1;
    return 0;
}

static void insert_term(Sum *sum, const SumTerm *term) {
    uint32_t at = 0;
    while (at < sum->count && compare_terms(&sum->terms[at], term) < 0)
        at++;
    SumTerm *there = &sum->terms[at];
    if (at < sum->count && compare_terms(there, term) == 0) {
        sum->overflowed |=
            __builtin_add_overflow(there->coefficient, term->coefficient, &there->coefficient);
        if (there->coefficient == 0)
            memmove(there, there + 1, (--sum->count - at) * sizeof *there);
    } else if (sum->count == POLY_MAX_TERMS) {
        sum->overflowed = true;
    } else if (term->coefficient != 0) {
        memmove(there + 1, there, (sum->count++ - at) * sizeof *there);
        *there = *term;
    }
}

static void add_product(Sum *sum, const DimTerm *a, const SumTerm *b) {
    SumTerm product = {.count = a->count + b->count};
    if (product.count > POLY_MAX_DEGREE ||
        __builtin_mul_overflow(a->coefficient, b->coefficient, &product.coefficient)) {
        sum->overflowed = true;
        return;
    }
    for (uint32_t i = 0, j = 0, k = 0; k < product.count; k++) {
        bool from_a = j == b->count || (i < a->count && a->atoms[i]->index < b->atoms[j]->index);
        product.atoms[k] = from_a ? a->atoms[i++] : b->atoms[j++];
    }
    insert_term(sum, &product);
}

void sum_add(const Context *ctx, Sum *sum, Dim d, const SumTerm *factor) {
    DimTerm constant = {.coefficient = d};
    uint32_t count = 1;
    const DimTerm *terms = dim_is_constant(d) ? &constant : dim_terms(ctx, d, &count);
    for (uint32_t i = 0; i < count && !sum->overflowed; i++)
        add_product(sum, &terms[i], factor);
}

void sum_of(const Context *ctx, Sum *sum, Dim d) {
    sum->count = 0;
    sum->overflowed = false;
    sum_add(ctx, sum, d, &(SumTerm){.coefficient = 1});
}

bool term_divides(const SumTerm *divisor, const SumTerm *term, SumTerm *rest) {
    uint32_t matched = 0;
    rest->count = 0;
    for (uint32_t i = 0; i < term->count; i++)
        if (matched < divisor->count && term->atoms[i] == divisor->atoms[matched])
            matched++;
        else
            rest->atoms[rest->count++] = term->atoms[i];
    return matched == divisor->count;
}

static bool poly_is_sum(const void *member, const void *key) {
    const Poly *poly = member;
    const Sum *sum = key;
    for (uint32_t i = 0; poly->count == sum->count && i < sum->count; i++) {
        const DimTerm *a = &poly->terms[i];
        const SumTerm *b = &sum->terms[i];
        if (a->coefficient != b->coefficient || a->count != b->count ||
            memcmp(a->atoms, b->atoms, a->count * sizeof *a->atoms) != 0)
            return false;
    }
    return poly->count == sum->count;
}

static Poly *poly_new(Context *ctx, const Sum *sum, uint32_t weight) {
    DimTerm *terms = NEW(ctx->arena, DimTerm, sum->count);
    for (uint32_t i = 0; i < sum->count; i++) {
        const SumTerm *term = &sum->terms[i];
        terms[i] = (DimTerm){term->coefficient, term->count,
                             NEW_COPY(ctx->arena, const DimAtom *, term->atoms, term->count)};
    }
    Poly *poly = NEW(ctx->arena, Poly, 1);
    *poly = (Poly){terms, sum->count, ctx->dims->polys.count, weight};
    VEC_PUSH(ctx->arena, ctx->dims->polys, poly);
    return poly;
}

Dim sum_intern(Context *ctx, const Sum *sum) {
    uint64_t hash = 0, weight = 0;
    for (uint32_t i = 0; i < sum->count; i++) {
        const SumTerm *term = &sum->terms[i];
        if (term->coefficient < DIM_LEAST_CONSTANT)
            return DIM_UNKNOWN;
        hash = hash_mix(hash, (uint64_t)term->coefficient);
        weight++;
        for (uint32_t k = 0; k < term->count; k++) {
            hash = hash_mix(hash, term->atoms[k]->index);
            weight += term->atoms[k]->weight;
        }
    }
    if (sum->overflowed || weight > POLY_MAX_WEIGHT)
        return DIM_UNKNOWN;
    if (sum->count == 0 || sum->terms[0].count == 0)
        return sum->count ? sum->terms[0].coefficient : 0;
    const Poly *poly = set_find(&ctx->dims->polys_by_terms, hash, poly_is_sum, sum);
    if (!poly) {
        poly = poly_new(ctx, sum, (uint32_t)weight);
        set_add(ctx->arena, &ctx->dims->polys_by_terms, hash, poly);
    }
    return DIM_UNKNOWN + 1 + poly->index;
}

static bool same_atom(const void *member, const void *key) {
    const DimAtom *a = member, *b = key;
    return a->symbol == b->symbol && a->function == b->function && a->count == b->count &&
           (!a->count || memcmp(a->args, b->args, a->count * sizeof(Dim)) == 0);
}

static Dim atom_intern(Context *ctx, const DimAtom *key) {
    uint64_t hash = hash_pointer(hash_pointer(0, key->symbol), key->function);
    for (uint32_t i = 0; i < key->count; i++)
        hash = hash_mix(hash, (uint64_t)key->args[i]);
    const DimAtom *atom = set_find(&ctx->dims->atoms, hash, same_atom, key);
    if (!atom) {
        DimAtom *made = NEW_COPY(ctx->arena, DimAtom, key, 1);
        made->args = NEW_COPY(ctx->arena, Dim, key->args, key->count);
        made->index = ctx->dims->atoms.count;
        set_add(ctx->arena, &ctx->dims->atoms, hash, made);
        atom = made;
    }
    Sum sum;
    sum.count = 1;
    sum.overflowed = false;
    sum.terms[0] = (SumTerm){1, 1, {atom}};
    return sum_intern(ctx, &sum);
}

Dim atom_apply(Context *ctx, Str function, const Dim *args, uint32_t count) {
    // Each level weighs 64 at least, which bounds the depth.
    uint64_t weight = count ? 64 : 1;
    for (uint32_t i = 0; i < count; i++) {
        if (args[i] == DIM_UNKNOWN)
            return DIM_UNKNOWN;
        weight += dim_is_symbolic(args[i]) ? poly_of(ctx, args[i])->weight : 1;
    }
    if (weight > POLY_MAX_WEIGHT)
        return DIM_UNKNOWN;
    DimAtom atom = {.function = function, .count = count, .args = args, .weight = (uint32_t)weight};
    return atom_intern(ctx, &atom);
}

Symbol *symbol_get(Context *ctx, Str name) {
    DimTable *table = ctx->dims;
    uint32_t index = map_get(&table->symbols_by_name, MAP_KEY(name));
    if (index != MAP_NONE)
        return table->symbols.items[index];
    Symbol *symbol = NEW(ctx->arena, Symbol, 1);
    *symbol = (Symbol){.name = name, .index = table->symbols.count, .hint = DIM_DEFAULT_HINT};
    VEC_PUSH(ctx->arena, table->symbols, symbol);
    map_put(ctx->arena, &table->symbols_by_name, MAP_KEY(name), symbol->index);
    return symbol;
}

SymbolVec symbols_all(const Context *ctx) {
    return ctx->dims->symbols;
}

Dim dim_symbol(Context *ctx, Str name) {
    return atom_intern(ctx, &(DimAtom){.symbol = symbol_get(ctx, name), .weight = 1});
}

Symbol *dim_as_symbol(const Context *ctx, Dim d) {
    if (!dim_is_symbolic(d))
        return NULL;
    const Poly *poly = poly_of(ctx, d);
    bool bare = poly->count == 1 && poly->terms[0].coefficient == 1 && poly->terms[0].count == 1;
    return bare ? poly->terms[0].atoms[0]->symbol : NULL;
}

void dim_collect_symbols(const Context *ctx, Dim d, Arena *arena, SymbolVec *out) {
    if (!dim_is_symbolic(d))
        return;
    const Poly *poly = poly_of(ctx, d);
    for (const DimTerm *term = poly->terms; term < poly->terms + poly->count; term++)
        for (uint32_t k = 0; k < term->count; k++) {
            const DimAtom *atom = term->atoms[k];
            for (uint32_t i = 0; i < atom->count; i++)
                dim_collect_symbols(ctx, atom->args[i], arena, out);
            bool seen = !atom->symbol;
            for (uint32_t i = 0; i < out->count && !seen; i++)
                seen = out->items[i] == atom->symbol;
            if (!seen)
                VEC_PUSH(arena, *out, atom->symbol);
        }
}
