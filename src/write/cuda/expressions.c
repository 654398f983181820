// Sizes, scalars, layouts and pointers as C expressions.
#include "write/cuda/print.h"

#include "support/units.h"

// SymPy's functions. `format` takes one or two arguments; with more, it is folded from the left.
static const struct Function {
    const char *name, *format;
    uint32_t arity;
    enum { WHOLE, REAL, AS_ARGUMENTS } result;
    const char *real_format; // for arguments that are not whole, where `format` will not do
} functions[] = {
    {"FloorDiv", "go_floordiv(%s, %s)", 2, AS_ARGUMENTS, "floor((double)(%s) / (%s))"},
    {"CleanDiv", "go_floordiv(%s, %s)", 2, WHOLE},
    {"CeilDiv", "go_ceildiv(%s, %s)", 2, WHOLE},
    {"Mod", "go_mod(%s, %s)", 2, WHOLE},
    {"PythonMod", "go_mod(%s, %s)", 2, WHOLE},
    {"Max", "go_max(%s, %s)", 2, AS_ARGUMENTS, "fmax(%s, %s)"},
    {"Min", "go_min(%s, %s)", 2, AS_ARGUMENTS, "fmin(%s, %s)"},
    {"Pow", "go_pow(%s, %s)", 2, AS_ARGUMENTS, "pow(%s, %s)"},
    {"PowByNatural", "go_pow(%s, %s)", 2, WHOLE},
    {"FloatPow", "pow(%s, %s)", 2, REAL},
    {"TrueDiv", "((double)(%s) / (%s))", 2, REAL},
    {"IntTrueDiv", "((double)(%s) / (%s))", 2, REAL},
    {"FloatTrueDiv", "((double)(%s) / (%s))", 2, REAL},
    {"Rational", "((double)(%s) / (%s))", 2, REAL},
    {"Eq", "(int64_t)(%s == %s)", 2, WHOLE},
    {"Ne", "(int64_t)(%s != %s)", 2, WHOLE},
    {"Lt", "(int64_t)(%s < %s)", 2, WHOLE},
    {"Le", "(int64_t)(%s <= %s)", 2, WHOLE},
    {"Gt", "(int64_t)(%s > %s)", 2, WHOLE},
    {"Ge", "(int64_t)(%s >= %s)", 2, WHOLE},
    {"And", "(int64_t)(%s != 0 && %s != 0)", 2, WHOLE},
    {"Or", "(int64_t)(%s != 0 || %s != 0)", 2, WHOLE},
    {"Not", "(int64_t)(%s == 0)", 1, WHOLE},
    {"Abs", "(int64_t)fabs((double)(%s))", 1, AS_ARGUMENTS, "fabs(%s)"},
    {"Identity", "(%s)", 1, AS_ARGUMENTS},
    {"ToFloat", "(double)(%s)", 1, REAL},
    {"TruncToFloat", "trunc(%s)", 1, REAL},
    {"TruncToInt", "(int64_t)(%s)", 1, WHOLE},
    {"FloorToInt", "(int64_t)floor(%s)", 1, WHOLE},
    {"floor", "(int64_t)floor(%s)", 1, WHOLE},
    {"CeilToInt", "(int64_t)ceil(%s)", 1, WHOLE},
    {"ceiling", "(int64_t)ceil(%s)", 1, WHOLE},
    {"RoundToInt", "(int64_t)nearbyint(%s)", 1, WHOLE},
    {"OpaqueUnaryFn_sqrt", "sqrt(%s)", 1, REAL},
    {"sqrt", "sqrt(%s)", 1, REAL},
};

static const char *polynomial_text(StubFunction *b, Dim d, const char *cast, bool *real);

static const char *refuse(StubFunction *b, const char *why) {
    unsupported(b->p, b->half->graph, b->node, "%s", why);
    return "0";
}

static const char *application_text(StubFunction *b, const DimAtom *atom, bool *real) {
    const char **args = NEW(b->p->arena, const char *, atom->count);
    bool real_arguments = false;
    for (uint32_t i = 0; i < atom->count; i++)
        args[i] = polynomial_text(b, atom->args[i], "", &real_arguments);
    if (text_is(atom->function, "ModularIndexing") && atom->count == 3)
        return TEXT(b, "go_mod(go_floordiv(%s, %s), %s)", args[0], args[1], args[2]);
    for (const struct Function *f = functions; f < functions + COUNT_OF(functions); f++) {
        if (!text_is(atom->function, f->name) || (f->arity == 1) != (atom->count == 1))
            continue;
        const char *format = real_arguments && f->real_format ? f->real_format : f->format;
        const char *text = f->arity == 1 ? TEXT(b, format, args[0], "") : args[0];
        for (uint32_t i = 1; i < atom->count; i++)
            text = TEXT(b, format, text, args[i]);
        *real |= f->result == REAL || (f->result == AS_ARGUMENTS && real_arguments);
        return text;
    }
    return refuse(b, TEXT(b, "a size uses the function %s", atom->function));
}

static const char *atom_text(StubFunction *b, const DimAtom *atom, bool *real) {
    StubProgram *p = b->p;
    double number;
    if (atom->symbol) {
        uint32_t index = map_get(&p->size_of_symbol, atom->symbol->index);
        if (index == MAP_NONE)
            return refuse(b, TEXT(b,
                                  "%s depends on data, which the host cannot read without "
                                  "synchronising",
                                  atom->symbol->name));
        *real |= p->sizes.items[index].is_float;
        return TEXT(b, "sizes->%s", p->sizes.items[index].name);
    }
    if (atom->count)
        return application_text(b, atom, real);
    if (!parse_float(atom->function, str_length(atom->function), &number))
        return text_is(atom->function, "True") ? "1" : "0";
    *real = true;
    return c_double(p->arena, number);
}

// `cast` goes before the first atom of each term.
static const char *polynomial_text(StubFunction *b, Dim d, const char *cast, bool *real) {
    if (dim_is_constant(d))
        return c_integer(b->p->arena, d);
    if (d == DIM_UNKNOWN)
        return refuse(b, "a size or scalar that it needs is not known");
    uint32_t count;
    const DimTerm *terms = dim_terms(b->p->ctx, d, &count);
    Buf out = {.arena = b->p->arena};
    for (uint32_t t = 0; t < count; t++) {
        int64_t factor = terms[t].coefficient;
        bool negative = factor < 0 && factor != INT64_MIN;
        buf_puts(&out, t ? (negative ? " - " : " + ") : (negative ? "-" : ""));
        factor = negative ? -factor : factor;
        if (factor != 1 || !terms[t].count)
            buf_printf(&out, "%s%s", c_integer(out.arena, factor), terms[t].count ? " * " : "");
        for (uint32_t i = 0; i < terms[t].count; i++)
            buf_printf(&out, "%s%s", i ? " * " : cast, atom_text(b, terms[t].atoms[i], real));
    }
    return buf_text(&out);
}

const char *dim_text(StubFunction *b, Dim d) {
    Printer *printer = b->printer;
    uint32_t known = map_get(&printer->expression_of_dim, (uint64_t)d);
    if (known != MAP_NONE)
        return printer->expressions.items[known];
    bool real = false;
    const char *text = polynomial_text(b, d, "", &real);
    text = real ? TEXT(b, "(int64_t)(%s)", text) : text;
    map_put(b->p->arena, &printer->expression_of_dim, (uint64_t)d, printer->expressions.count);
    VEC_PUSH(b->p->arena, printer->expressions, text);
    return text;
}

const char *dim_text_as_double(StubFunction *b, Dim d) {
    bool real = false;
    return polynomial_text(b, d, "(double)", &real);
}

const char *scalar_text(StubFunction *b, const Value *v) {
    const Graph *g = b->half->graph;
    NodeId operand = node_operand(&g->nodes[b->node], v);
    bool real = false;
    if (operand != NO_NODE && type_is_scalar(g->nodes[operand].type))
        return polynomial_text(b, g->nodes[operand].type->value, "", &real);
    switch (v ? v->kind : VALUE_NONE) {
    case VALUE_BOOL:
    case VALUE_INT:
        return c_integer(b->p->arena, v->integer);
    case VALUE_FLOAT:
        return c_double(b->p->arena, v->number);
    case VALUE_SYMBOLIC:
        return polynomial_text(b, v->dim, "", &real);
    default:
        return NULL;
    }
}

int dlpack_code(const Dtype *dtype) {
    enum { INT = 0, UINT = 1, FLOAT = 2, OPAQUE = 3, COMPLEX = 5, BOOL = 6 };
    static const struct {
        const char *name;
        int code;
    } special[] = {
        {"bfloat16", 4},
        {"float8_e4m3fn", 10},
        {"float8_e4m3fnuz", 11},
        {"float8_e5m2", 12},
        {"float8_e5m2fnuz", 13},
        {"float8_e8m0fnu", 14},
        {"float4_e2m1fn_x2", OPAQUE},
        {"bcomplex32", OPAQUE},
    };
    static const int by_kind[] = {BOOL, INT, UINT, FLOAT, COMPLEX, OPAQUE};
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (text_is(dtype->name, special[i].name))
            return special[i].code;
    return by_kind[dtype->kind];
}

const char *element_type(const Dtype *dtype) {
    static const char *const integers[2][4] = {{"int8_t", "int16_t", "int32_t", "int64_t"},
                                               {"uint8_t", "uint16_t", "uint32_t", "uint64_t"}};
    if (dtype->kind <= DTYPE_UINT)
        return integers[dtype->kind != DTYPE_INT][__builtin_ctz(dtype->bytes)];
    if (dtype->kind == DTYPE_FLOAT && dtype->bytes >= 4)
        return dtype->bytes == 4 ? "float" : "double";
    return "void";
}

static bool add_dims(StubFunction *b, Buf *out, const Dim *dims, uint32_t rank) {
    bool symbolic = false;
    buf_puts(out, rank ? ", {" : ", {0");
    for (uint32_t d = 0; d < rank; d++) {
        buf_puts(out, d ? ", " : "");
        buf_puts(out, dim_text(b, dims[d]));
        symbolic |= !dim_is_constant(dims[d]);
    }
    buf_putc(out, '}');
    return symbolic;
}

static const char *layout_name(StubFunction *b, const Dtype *dtype, const Layout *layout) {
    Buf name = {.arena = b->p->arena};
    buf_printf(&name, "go_%s_%s", dtype->short_name, layout->rank ? "" : "scalar");
    for (uint32_t d = 0; d < layout->rank; d++) {
        const Symbol *symbol = dim_as_symbol(b->p->ctx, layout->sizes[d]);
        buf_puts(&name, d ? "x" : "");
        buf_puts(&name, symbol                              ? symbol->name
                        : dim_is_constant(layout->sizes[d]) ? dim_text(b, layout->sizes[d])
                                                            : "N");
    }
    buf_puts(&name, layout_is_contiguous(b->p->ctx, layout) ? "" : "_strided");
    return c_suffix(&b->printer->layout_names, buf_text(&name));
}

const char *layout_text(StubFunction *b, const Dtype *dtype, const Layout *layout) {
    Printer *printer = b->printer;
    Arena *arena = b->p->arena;
    Buf *text = &printer->scratch;
    text->size = 0;
    buf_printf(text, "{\"%s\", %d, %d, %u", dtype->name, dlpack_code(dtype), dtype->bytes,
               layout->rank);
    bool symbolic = add_dims(b, text, layout->sizes, layout->rank);
    symbolic |= add_dims(b, text, layout->strides, layout->rank);
    Str members = intern_n(b->p->ctx, text->data, text->size);
    uint32_t *index =
        map_slot(arena, symbolic ? &b->layout_of_text : &printer->layout_of_text, MAP_KEY(members));
    if (*index == MAP_NONE) {
        *index = printer->names.count;
        const char *name = layout_name(b, dtype, layout);
        VEC_PUSH(arena, printer->names, name);
        buf_printf(symbolic ? &b->out : &printer->layouts, "%sconst go_layout %s = %s};\n",
                   symbolic ? "    " : "static ", name, members);
        printer->rank = layout->rank > printer->rank ? layout->rank : printer->rank;
    }
    return printer->names.items[*index];
}

const char *buffer_text(StubFunction *b, uint32_t index) {
    const StubProgram *p = b->p;
    const DeviceBuffer *buffer = &p->buffers.items[index];
    switch (buffer->owner) {
    case OWNER_FIELD: {
        const Field *field = &b->half->fields.items[buffer->index];
        return TEXT(b, "(char *)%s->%s", field->kind == FIELD_INPUT ? "in" : "out", field->name);
    }
    case OWNER_SAVED:
        return TEXT(b, "(char *)saved->%s", p->saved.items[buffer->index].name);
    case OWNER_CONSTANT:
        return TEXT(b, "(char *)ctx->constants[%u]", buffer->index);
    case OWNER_WORKSPACE:
        break;
    }
    if (buffer->index == NO_INDEX)
        return "base";
    if (p->dynamic)
        return TEXT(b, "base + at[%u]", buffer->index);
    return TEXT(b, "base + %lld", (long long)p->placement.offsets[buffer->index]);
}

const char *pointer_text(StubFunction *b, const DeviceTensor *t) {
    const char **name = &b->pointers[t->pointer];
    if (*name)
        return *name;
    const Graph *g = b->half->graph;
    Dim offset = tensor_offset(b->p, t);
    *name = c_name(&b->names, g->nodes[t->pointer].name);
    buf_printf(&b->out, "    char *const %s = %s", *name, buffer_text(b, t->buffer));
    if (offset != 0)
        buf_printf(&b->out, dim_is_constant(offset) && offset > 0 ? " + %s" : " + (%s)",
                   dim_text(b, offset));
    if (offset != 0 && t->pointer != b->node)
        buf_printf(&b->out, "; /* %s */\n", node_comment(b->p, g, t->pointer));
    else
        buf_puts(&b->out, ";\n");
    return *name;
}
