// Reading and printing Dims. The grammar is Python's, as SymPy's str and srepr use it.
#include "ir/poly.h"

#include "support/limits.h"
#include "support/units.h"

#include <stdlib.h>

typedef struct DimParser {
    Context *ctx;
    const char *at, *end;
    uint32_t depth;
    bool is_srepr; // then its spelling is not worth keeping
} DimParser;

static const struct Infix {
    const char *token, *function;
    int precedence;
} infixes[] = {
    {"**", "Pow", 7}, {"//", "FloorDiv", 5}, {"<=", "Le", 1}, {">=", "Ge", 1},     {"==", "Eq", 1},
    {"!=", "Ne", 1},  {"<", "Lt", 1},        {">", "Gt", 1},  {"|", "Or", 2},      {"&", "And", 3},
    {"+", "Add", 4},  {"-", NULL, 4},        {"*", "Mul", 5}, {"/", "TrueDiv", 5}, {"%", "Mod", 5},
};

enum { PREFIX_PRECEDENCE = 6, MOST_ARGUMENTS = 64 };

static bool looking_at(DimParser *p, const char *token) {
    while (p->at < p->end && *p->at == ' ')
        p->at++;
    size_t length = strlen(token);
    return (size_t)(p->end - p->at) >= length && memcmp(p->at, token, length) == 0;
}

static bool accept(DimParser *p, const char *token) {
    if (!looking_at(p, token))
        return false;
    p->at += strlen(token);
    return true;
}

static Dim parse_expression(DimParser *p, int precedence);

static Dim parse_number(DimParser *p) {
    const char *start = p->at;
    bool whole = true;
    for (; p->at < p->end; p->at++) {
        char c = *p->at;
        if (!char_is_digit(c) && c != '.' && c != 'e' &&
            !((c == '+' || c == '-') && p->at[-1] == 'e'))
            break;
        whole &= char_is_digit(c);
    }
    size_t length = (size_t)(p->at - start);
    int64_t integer;
    double number;
    if (whole)
        return parse_int(start, length, &integer) ? integer : DIM_UNKNOWN;
    if (!parse_float(start, length, &number))
        return DIM_UNKNOWN;
    return atom_apply(p->ctx, intern_n(p->ctx, start, length), NULL, 0);
}

static Str parse_name(DimParser *p) {
    const char *start = p->at;
    while (p->at < p->end && char_is_name(*p->at))
        p->at++;
    return p->at > start ? intern_n(p->ctx, start, (size_t)(p->at - start)) : NULL;
}

// The rest of Symbol('s0', positive=True) or Float('0.5', precision=53).
static Dim parse_quoted(DimParser *p) {
    p->is_srepr = true;
    Dim value = parse_expression(p, 0);
    const char *close = memchr(p->at, ')', (size_t)(p->end - p->at));
    if (!close || !accept(p, "'"))
        return DIM_UNKNOWN;
    p->at = close + 1;
    return value;
}

static Dim parse_arguments(DimParser *p, Str function) {
    Dim args[MOST_ARGUMENTS];
    uint32_t count = 0;
    do {
        if (count == MOST_ARGUMENTS || (args[count++] = parse_expression(p, 0)) == DIM_UNKNOWN)
            return DIM_UNKNOWN;
    } while (accept(p, ","));
    if (!accept(p, ")"))
        return DIM_UNKNOWN;
    p->is_srepr |= text_is(function, "Integer");
    if (function)
        return dim_apply(p->ctx, function, args, count);
    return count == 1 ? args[0] : dim_apply(p->ctx, intern(p->ctx, "Tuple"), args, count);
}

static Dim parse_operand(DimParser *p) {
    if (accept(p, "-"))
        return dim_sub(p->ctx, 0, parse_expression(p, PREFIX_PRECEDENCE));
    if (accept(p, "~")) {
        Dim operand = parse_expression(p, PREFIX_PRECEDENCE);
        return dim_apply(p->ctx, intern(p->ctx, "Not"), &operand, 1);
    }
    if (accept(p, "("))
        return parse_arguments(p, NULL);
    if (p->at < p->end && char_is_digit(*p->at))
        return parse_number(p);
    Str name = parse_name(p);
    if (!name)
        return DIM_UNKNOWN;
    if (accept(p, "("))
        return accept(p, "'") ? parse_quoted(p) : parse_arguments(p, name);
    if (text_is(name, "True") || text_is(name, "False"))
        return atom_apply(p->ctx, name, NULL, 0);
    return dim_symbol(p->ctx, name);
}

static Dim parse_expression(DimParser *p, int precedence) {
    if (p->depth == 4 * LIMIT_NESTING)
        return DIM_UNKNOWN;
    p->depth++;
    Dim left = parse_operand(p);
    while (left != DIM_UNKNOWN) {
        const struct Infix *infix = infixes;
        while (infix < infixes + COUNT_OF(infixes) && !looking_at(p, infix->token))
            infix++;
        if (infix == infixes + COUNT_OF(infixes) || infix->precedence <= precedence)
            break;
        accept(p, infix->token);
        // ** groups to the right.
        Dim right = parse_expression(p, infix == infixes ? PREFIX_PRECEDENCE : infix->precedence);
        left = infix->function
                   ? dim_apply(p->ctx, intern(p->ctx, infix->function), (Dim[]){left, right}, 2)
                   : dim_sub(p->ctx, left, right);
    }
    p->depth--;
    return left;
}

Dim dim_parse(Context *ctx, const char *text, size_t length) {
    int64_t integer;
    if (parse_int(text, length, &integer))
        return dim_is_constant(integer) ? integer : DIM_UNKNOWN;
    DimParser p = {ctx, text, text + length};
    Dim d = parse_expression(&p, 0);
    if (!looking_at(&p, "") || p.at != p.end)
        return DIM_UNKNOWN;
    if (dim_is_symbolic(d) && !p.is_srepr && !poly_of(ctx, d)->spelling && !dim_as_symbol(ctx, d))
        poly_of(ctx, d)->spelling = intern_n(ctx, text, length);
    return d;
}

static const char *poly_text(Arena *arena, const Context *ctx, Dim d);

static const char *atom_text(Arena *arena, const Context *ctx, const DimAtom *atom) {
    if (!atom->count)
        return atom->symbol ? atom->symbol->name : atom->function;
    const char **args = NEW(arena, const char *, atom->count);
    for (uint32_t i = 0; i < atom->count; i++)
        args[i] = poly_text(arena, ctx, atom->args[i]);
    if (text_is(atom->function, "Max") || text_is(atom->function, "Min"))
        qsort((void *)args, atom->count, sizeof *args, compare_texts);
    Buf out = {.arena = arena};
    buf_puts(&out, atom->function);
    for (uint32_t i = 0; i < atom->count; i++)
        buf_printf(&out, "%s%s", i ? ", " : "(", args[i]);
    buf_putc(&out, ')');
    return buf_text(&out);
}

typedef struct TermText {
    const char *atoms; // first, so that compare_texts sorts these too
    int64_t coefficient;
} TermText;

static TermText term_text(Arena *arena, const Context *ctx, const DimTerm *term) {
    const char *atoms[POLY_MAX_DEGREE];
    for (uint32_t k = 0; k < term->count; k++)
        atoms[k] = atom_text(arena, ctx, term->atoms[k]);
    qsort((void *)atoms, term->count, sizeof *atoms, compare_texts);
    Buf out = {.arena = arena};
    for (uint32_t k = 0; k < term->count; k++)
        buf_printf(&out, "%s%s", k ? "*" : "", atoms[k]);
    return (TermText){buf_text(&out), term->coefficient};
}

// Terms and atoms in the order of their text, the constant last.
static const char *poly_text(Arena *arena, const Context *ctx, Dim d) {
    Buf out = {.arena = arena};
    if (dim_is_constant(d)) {
        buf_int(&out, d);
        return buf_text(&out);
    }
    const Poly *poly = poly_of(ctx, d);
    TermText *terms = NEW(arena, TermText, poly->count);
    for (uint32_t i = 0; i < poly->count; i++)
        terms[i] = term_text(arena, ctx, &poly->terms[i]);
    qsort(terms, poly->count - !poly->terms[poly->count - 1].count, sizeof *terms, compare_texts);
    for (uint32_t i = 0; i < poly->count; i++) {
        bool negative = terms[i].coefficient < 0;
        int64_t size = negative ? -terms[i].coefficient : terms[i].coefficient;
        buf_puts(&out, i ? (negative ? " - " : " + ") : (negative ? "-" : ""));
        if (size != 1 || !*terms[i].atoms)
            buf_int(&out, size);
        buf_printf(&out, "%s%s", size != 1 && *terms[i].atoms ? "*" : "", terms[i].atoms);
    }
    return buf_text(&out);
}

void dim_print_canonical(Buf *out, const Context *ctx, Dim d) {
    const Symbol *symbol = dim_as_symbol(ctx, d);
    if (dim_is_constant(d)) {
        buf_int(out, d);
    } else if (d == DIM_UNKNOWN || symbol) {
        buf_puts(out, symbol ? symbol->name : "?");
    } else {
        Arena *scratch = arena_new(ctx->arena);
        buf_puts(out, poly_text(scratch, ctx, d));
        arena_free(scratch);
    }
}

void dim_print(Buf *out, const Context *ctx, Dim d) {
    if (dim_is_symbolic(d) && poly_of(ctx, d)->spelling)
        buf_puts(out, poly_of(ctx, d)->spelling);
    else
        dim_print_canonical(out, ctx, d);
}
