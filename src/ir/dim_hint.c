// The value of a Dim at the symbols' hints. A long double holds any int64_t exactly, and also the
// fractions inside CeilToInt(IntTrueDiv(s0, 3)).
#include "ir/poly.h"

#include "support/units.h"

#include <math.h>

static long double evaluate(const Context *ctx, Dim d);

static bool named(Str function, const char *one, const char *another) {
    return text_is(function, one) || text_is(function, another);
}

static long double evaluate_unary(Str f, long double x) {
    if (named(f, "CeilToInt", "ceiling"))
        return ceill(x);
    if (named(f, "FloorToInt", "floor"))
        return floorl(x);
    if (named(f, "TruncToInt", "TruncToFloat"))
        return truncl(x);
    if (named(f, "OpaqueUnaryFn_sqrt", "sqrt"))
        return sqrtl(x);
    if (text_is(f, "RoundToInt"))
        return nearbyintl(x);
    return text_is(f, "Abs") ? fabsl(x) : text_is(f, "Not") ? x == 0 : x;
}

static long double evaluate_binary(Str f, long double x, long double y) {
    if (text_ends(f, "TrueDiv") || text_is(f, "Rational"))
        return x / y;
    if (named(f, "FloorDiv", "CeilDiv"))
        return f[0] == 'F' ? floorl(x / y) : ceill(x / y);
    if (text_is(f, "Mod"))
        return x - floorl(x / y) * y;
    if (named(f, "Pow", "FloatPow"))
        return powl(x, y);
    if (named(f, "Eq", "Ne"))
        return (x == y) == (f[0] == 'E');
    if (named(f, "Lt", "Ge"))
        return (x < y) == (f[0] == 'L');
    if (named(f, "Gt", "Le"))
        return (x > y) == (f[0] == 'G');
    // An unknown function is guessed at as Max is.
    return named(f, "Min", "And") ? fminl(x, y) : fmaxl(x, y);
}

static long double evaluate_atom(const Context *ctx, const DimAtom *atom) {
    if (atom->symbol)
        return (long double)atom->symbol->hint;
    double literal;
    if (atom->count == 0)
        return parse_float(atom->function, str_length(atom->function), &literal)
                   ? literal
                   : !text_is(atom->function, "False");
    long double first = evaluate(ctx, atom->args[0]);
    return atom->count == 1 ? evaluate_unary(atom->function, first)
                            : evaluate_binary(atom->function, first, evaluate(ctx, atom->args[1]));
}

static long double evaluate(const Context *ctx, Dim d) {
    if (dim_is_constant(d))
        return (long double)d;
    const Poly *poly = poly_of(ctx, d);
    long double total = 0;
    for (const DimTerm *term = poly->terms; term < poly->terms + poly->count; term++) {
        long double product = (long double)term->coefficient;
        for (uint32_t k = 0; k < term->count; k++)
            product *= evaluate_atom(ctx, term->atoms[k]);
        total += product;
    }
    return total;
}

int64_t dim_hint(const Context *ctx, Dim d) {
    if (!dim_is_symbolic(d))
        return d == DIM_UNKNOWN ? 0 : d;
    long double value = evaluate(ctx, d);
    if (isnan(value))
        return 0;
    return value >= 0x1p63L ? INT64_MAX : value <= -0x1p63L ? -INT64_MAX : (int64_t)value;
}
