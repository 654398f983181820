// Arithmetic on Dims, and what can be proved of them.
#include "ir/poly.h"

#include "support/arith.h"

static Dim checked(bool overflowed, int64_t value) {
    return overflowed || !dim_is_constant(value) ? DIM_UNKNOWN : value;
}

static Dim add_scaled(Context *ctx, Dim a, Dim b, int64_t scale) {
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN)
        return DIM_UNKNOWN;
    if (b == 0)
        return a;
    Sum sum;
    sum_of(ctx, &sum, a);
    sum_add(ctx, &sum, b, &(SumTerm){.coefficient = scale});
    return sum_intern(ctx, &sum);
}

Dim dim_add(Context *ctx, Dim a, Dim b) {
    if (!dim_is_constant(a) || !dim_is_constant(b))
        return add_scaled(ctx, a, b, 1);
    bool overflowed = __builtin_add_overflow(a, b, &a);
    return checked(overflowed, a);
}

Dim dim_sub(Context *ctx, Dim a, Dim b) {
    if (!dim_is_constant(a) || !dim_is_constant(b))
        return add_scaled(ctx, a, b, -1);
    bool overflowed = __builtin_sub_overflow(a, b, &a);
    return checked(overflowed, a);
}

static Dim multiply(Context *ctx, Dim a, Dim b) {
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN)
        return DIM_UNKNOWN;
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    Sum factors, product;
    sum_of(ctx, &factors, a);
    sum_of(ctx, &product, 0);
    for (uint32_t i = 0; i < factors.count; i++)
        sum_add(ctx, &product, b, &factors.terms[i]);
    return sum_intern(ctx, &product);
}

Dim dim_mul(Context *ctx, Dim a, Dim b) {
    if (!dim_is_constant(a) || !dim_is_constant(b))
        return multiply(ctx, a, b);
    bool overflowed = __builtin_mul_overflow(a, b, &a);
    return checked(overflowed, a);
}

// Long division, as far as it goes in integers: a = quotient * b + remainder.
static bool divide(Context *ctx, Dim a, Dim b, Dim *quotient, Dim *remainder) {
    Sum rest, divisor, whole;
    sum_of(ctx, &rest, a);
    sum_of(ctx, &divisor, b);
    sum_of(ctx, &whole, 0);
    const SumTerm *lead = &divisor.terms[0];
    for (uint32_t step = 0; rest.count && !rest.overflowed && step < POLY_MAX_TERMS; step++) {
        SumTerm part;
        int64_t coefficient = rest.terms[0].coefficient;
        if (coefficient == INT64_MIN || coefficient % lead->coefficient != 0 ||
            !term_divides(lead, &rest.terms[0], &part))
            break;
        part.coefficient = coefficient / lead->coefficient;
        sum_add(ctx, &whole, 1, &part);
        part.coefficient = -part.coefficient;
        sum_add(ctx, &rest, b, &part);
    }
    *quotient = sum_intern(ctx, &whole);
    *remainder = sum_intern(ctx, &rest);
    return *quotient != DIM_UNKNOWN && *remainder != DIM_UNKNOWN;
}

static int64_t floor_divide(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

Dim dim_floordiv(Context *ctx, Dim a, Dim b) {
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN || b == 0)
        return DIM_UNKNOWN;
    if (dim_is_constant(a) && dim_is_constant(b))
        return checked(false, floor_divide(a, b));
    Dim quotient, remainder;
    if (divide(ctx, a, b, &quotient, &remainder)) {
        if (remainder == 0)
            return quotient;
        if (dim_is_constant(remainder) && dim_is_constant(b))
            return dim_add(ctx, quotient, dim_floordiv(ctx, remainder, b));
    }
    return atom_apply(ctx, intern(ctx, "FloorDiv"), (Dim[]){a, b}, 2);
}

Dim dim_mod(Context *ctx, Dim a, Dim b) {
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN || b == 0)
        return DIM_UNKNOWN;
    if (dim_is_constant(a) && dim_is_constant(b)) {
        int64_t rest = a % b;
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    Dim quotient, remainder;
    if (divide(ctx, a, b, &quotient, &remainder) &&
        (remainder == 0 || (dim_is_constant(remainder) && dim_is_constant(b))))
        return remainder == 0 ? 0 : dim_mod(ctx, remainder, b);
    return atom_apply(ctx, intern(ctx, "Mod"), (Dim[]){a, b}, 2);
}

static Dim extreme(Context *ctx, const char *function, Dim a, Dim b) {
    return atom_apply(ctx, intern(ctx, function), (Dim[]){min_i64(a, b), max_i64(a, b)}, 2);
}

Dim dim_min(Context *ctx, Dim a, Dim b) {
    return dim_le(ctx, a, b) ? a : dim_le(ctx, b, a) ? b : extreme(ctx, "Min", a, b);
}

Dim dim_max(Context *ctx, Dim a, Dim b) {
    return dim_le(ctx, a, b) ? b : dim_le(ctx, b, a) ? a : extreme(ctx, "Max", a, b);
}

static Dim power(Context *ctx, Dim base, Dim exponent) {
    if (exponent < 0 || exponent > 64)
        return atom_apply(ctx, intern(ctx, "Pow"), (Dim[]){base, exponent}, 2);
    Dim result = 1;
    while (exponent-- > 0)
        result = dim_mul(ctx, result, base);
    return result;
}

Dim dim_apply(Context *ctx, Str function, const Dim *args, uint32_t count) {
    static const struct {
        const char *name;
        Dim (*combine)(Context *, Dim, Dim);
        bool variadic;
    } known[] = {
        {"Add", dim_add, true},  {"Mul", dim_mul, true},     {"Max", dim_max, true},
        {"Min", dim_min, true},  {"FloorDiv", dim_floordiv}, {"CleanDiv", dim_floordiv},
        {"Mod", dim_mod},        {"PythonMod", dim_mod},     {"Pow", power},
        {"PowByNatural", power},
    };
    if (count == 1 && (text_is(function, "Integer") || text_is(function, "Identity")))
        return args[0];
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!text_is(function, known[i].name) || count < 2 || (count > 2 && !known[i].variadic))
            continue;
        Dim result = args[0];
        for (uint32_t k = 1; k < count; k++)
            result = known[i].combine(ctx, result, args[k]);
        return result;
    }
    return atom_apply(ctx, function, args, count);
}

#define UNBOUNDED INT64_MIN

static int64_t lower_bound(const Context *ctx, Dim d);

static int64_t atom_lower_bound(const Context *ctx, const DimAtom *atom) {
    if (atom->symbol)
        return atom->symbol->name[0] == 's' && char_is_digit(atom->symbol->name[1]) ? 1 : UNBOUNDED;
    if (atom->count != 2)
        return UNBOUNDED;
    int64_t a = lower_bound(ctx, atom->args[0]), b = lower_bound(ctx, atom->args[1]);
    if (text_is(atom->function, "Max"))
        return max_i64(a, b);
    if (text_is(atom->function, "Min"))
        return min_i64(a, b);
    if (text_is(atom->function, "Mod") && b >= 1)
        return 0;
    if (text_is(atom->function, "FloorDiv") && a >= 0 && b >= 1)
        return dim_is_constant(atom->args[1]) ? a / b : 0;
    return UNBOUNDED;
}

// A value that `d` never falls below. A negative term is paid for by a positive multiple of it:
// s0*s1 - s1 is at least 0.
static int64_t lower_bound(const Context *ctx, Dim d) {
    if (!dim_is_symbolic(d))
        return d;
    Sum sum;
    sum_of(ctx, &sum, d);
    int64_t least[POLY_MAX_TERMS], total = 0; // of each term's product of atoms
    for (uint32_t i = 0; i < sum.count; i++) {
        SumTerm *term = &sum.terms[i], rest;
        least[i] = 1;
        for (uint32_t k = 0; k < term->count; k++) {
            int64_t bound = atom_lower_bound(ctx, term->atoms[k]);
            if (bound < 0)
                return UNBOUNDED;
            least[i] = sat_mul(least[i], bound);
        }
        for (uint32_t j = 0; j < i && term->count && term->coefficient < 0; j++) {
            if (sum.terms[j].coefficient <= 0 || least[j] < 1 ||
                !term_divides(term, &sum.terms[j], &rest))
                continue;
            int64_t paid = min_i64(sum.terms[j].coefficient, -term->coefficient);
            sum.terms[j].coefficient -= paid;
            term->coefficient += paid;
        }
        if (term->count && term->coefficient < 0)
            return UNBOUNDED;
    }
    for (uint32_t i = 0; i < sum.count; i++)
        total = sat_add(total, sat_mul(sum.terms[i].coefficient, least[i]));
    return total;
}

bool dim_le(Context *ctx, Dim a, Dim b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return a <= b;
    return lower_bound(ctx, dim_sub(ctx, b, a)) >= 0;
}

bool dim_lt(Context *ctx, Dim a, Dim b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return a < b;
    return lower_bound(ctx, dim_sub(ctx, b, a)) >= 1;
}
