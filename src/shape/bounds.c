#include "shape/bounds.h"

#include "support/limits.h"

enum { MOST_BOUNDS = 32 }; // of each kind; every comparison that fails tries them all

static bool mentions(Arena *arena, const Context *ctx, Dim d, const Symbol *symbol) {
    SymbolVec symbols = {0};
    dim_collect_symbols(ctx, d, arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++)
        if (symbols.items[i] == symbol)
            return true;
    return false;
}

static void add_bound(Arena *arena, Bounds *b, const Symbol *symbol, Dim least) {
    bool constant = dim_is_constant(least);
    Bound *known = constant ? b->constant.items : b->symbolic.items;
    uint32_t count = constant ? b->constant.count : b->symbolic.count;
    for (uint32_t i = 0; i < count; i++) {
        if (known[i].symbol != symbol)
            continue;
        if (dim_le(b->ctx, known[i].least, least))
            known[i].least = least;
        if (dim_le(b->ctx, least, known[i].least))
            return;
    }
    if (count < MOST_BOUNDS && constant)
        VEC_PUSH(arena, b->constant, (Bound){symbol, least});
    else if (count < MOST_BOUNDS && !mentions(arena, b->ctx, least, symbol))
        VEC_PUSH(arena, b->symbolic, (Bound){symbol, least});
}

// Notes that `small` <= `large`, if that bounds a size symbol from below.
static void learn(Arena *arena, Bounds *b, Dim small, Dim large) {
    Context *ctx = b->ctx;
    Dim slack = dim_sub(ctx, large, small);
    if (!dim_is_symbolic(slack) || dim_le(ctx, 0, slack))
        return;
    uint32_t count;
    const DimTerm *terms = dim_terms(ctx, slack, &count);
    for (uint32_t i = 0; i < count; i++) {
        const Symbol *symbol = terms[i].count == 1 ? terms[i].atoms[0]->symbol : NULL;
        Dim whole = symbol ? dim_symbol(ctx, symbol->name) : DIM_UNKNOWN;
        Dim least = dim_sub(ctx, whole, slack);
        if (terms[i].coefficient == 1 && least != DIM_UNKNOWN && dim_le(ctx, 1, whole))
            add_bound(arena, b, symbol, least);
    }
}

static Dim size_at(const Type *type, int64_t dim) {
    dim += dim < 0 ? type->rank : 0;
    return type_is_tensor(type) && dim >= 0 && dim < type->rank ? type->sizes[dim] : DIM_UNKNOWN;
}

static void learn_from_view(Arena *arena, Bounds *b, const Graph *g, const Node *node) {
    Context *ctx = b->ctx;
    uint32_t first = op_is_scatter(node->op) ? 2 : 1;
    NodeId base = node_operand_at(node, 0), source = node_operand_at(node, 1);
    int64_t dim = value_int(node_param(node, first), INT32_MAX);
    Dim size = base == NO_NODE ? DIM_UNKNOWN : size_at(g->nodes[base].type, dim);
    if (size == DIM_UNKNOWN || (first == 2 && source == NO_NODE))
        return;
    const Value *given = node_param(node, first + 1);
    Dim start = !given || given->kind == VALUE_NONE ? 0 : node_dim(g, node, given);
    if (node->op->code == OP_SELECT || node->op->code == OP_SELECT_SCATTER) {
        learn(arena, b, dim_add(ctx, start, 1), size);
        learn(arena, b, dim_sub(ctx, 0, start), size);
        return;
    }
    Dim length = size_at(first == 2 ? g->nodes[source].type : node->type, dim);
    learn(arena, b, length, size);
    if (dim_le(ctx, 0, start) && dim_le(ctx, 1, length)) {
        Dim step = node->op->code == OP_NARROW ? 1 : node_dim(g, node, node_param(node, first + 3));
        Dim last = dim_add(ctx, start, dim_mul(ctx, dim_sub(ctx, length, 1), step));
        learn(arena, b, dim_add(ctx, last, 1), size);
    }
}

// Part `index` of a split into equal lengths begins after that many whole parts.
static void learn_from_part(Arena *arena, Bounds *b, const Graph *g, const Node *node) {
    const Node *split = &g->nodes[node->inputs[0]];
    NodeId base = node_operand_at(split, 0);
    int64_t index = value_int(value_at(&node->call->args, 1), -1);
    if (split->op->code != OP_SPLIT || base == NO_NODE || index < 0)
        return;
    int64_t dim = value_int(node_param(split, 2), INT32_MAX);
    Dim start = dim_mul(b->ctx, index, node_dim(g, split, node_param(split, 1)));
    Dim size = size_at(g->nodes[base].type, dim);
    learn(arena, b, start, size);
    learn(arena, b, dim_add(b->ctx, start, size_at(node->type, dim)), size);
}

Bounds bounds_learn(Arena *arena, const Graph *g) {
    Bounds b = {g->ctx};
    for (NodeId id = g->n_inputs; symbols_all(g->ctx).count && id < g->count; id++) {
        OpCode code = g->nodes[id].op->code;
        if (code == OP_SELECT || code == OP_SELECT_SCATTER || code == OP_SLICE ||
            code == OP_SLICE_SCATTER || code == OP_NARROW)
            learn_from_view(arena, &b, g, &g->nodes[id]);
        else if (code == OP_GETITEM)
            learn_from_part(arena, &b, g, &g->nodes[id]);
    }
    return b;
}

// How to rebuild an expression. A size symbol is at least 1, so `s + least - 1` takes every value
// that a bounded `s` can.
typedef struct Substitution {
    Context *ctx;
    const Bound *shifts;
    uint32_t n_shifts;
    const Bounds *settles; // if set, it decides each Min and Max that it can
} Substitution;

// The depth of an expression is limited where it is made.
static Dim substitute(const Substitution *c, Dim d);

static Dim substitute_atom(const Substitution *c, const DimAtom *atom) {
    enum { MOST_ARGUMENTS = 4 };
    if (atom->symbol) {
        Dim symbol = dim_symbol(c->ctx, atom->symbol->name);
        for (uint32_t i = 0; i < c->n_shifts; i++)
            if (c->shifts[i].symbol == atom->symbol)
                return dim_add(c->ctx, symbol, dim_sub(c->ctx, c->shifts[i].least, 1));
        return symbol;
    }
    if (atom->count > MOST_ARGUMENTS)
        return DIM_UNKNOWN;
    Dim args[MOST_ARGUMENTS];
    for (uint32_t i = 0; i < atom->count; i++)
        args[i] = substitute(c, atom->args[i]);
    bool is_max = text_is(atom->function, "Max");
    if (c->settles && atom->count == 2 && (is_max || text_is(atom->function, "Min")))
        for (int least = 0; least < 2; least++)
            if (bounds_le(c->settles, args[least], args[!least]))
                return args[least != is_max];
    return dim_apply(c->ctx, atom->function, args, atom->count);
}

static Dim substitute(const Substitution *c, Dim d) {
    if (!dim_is_symbolic(d))
        return d;
    uint32_t count;
    const DimTerm *terms = dim_terms(c->ctx, d, &count);
    Dim total = 0;
    for (uint32_t t = 0; t < count; t++) {
        Dim product = dim_from_int(terms[t].coefficient);
        for (uint32_t a = 0; a < terms[t].count; a++)
            product = dim_mul(c->ctx, product, substitute_atom(c, terms[t].atoms[a]));
        total = dim_add(c->ctx, total, product);
    }
    return total;
}

Dim bounds_simplify(const Bounds *bounds, Dim d) {
    Dim simple = substitute(&(Substitution){bounds->ctx, .settles = bounds}, d);
    return simple == DIM_UNKNOWN ? d : simple;
}

Dim dim_substitute(Context *ctx, Dim d, const Symbol *symbol, Dim value) {
    Bound shift = {symbol, dim_sub(ctx, dim_add(ctx, value, 1), dim_symbol(ctx, symbol->name))};
    return substitute(&(Substitution){ctx, &shift, 1}, d);
}

// A proof may use all the constant bounds and one symbolic bound: these are its choices.
static uint32_t count_choices(const Bounds *b) {
    return b->constant.count || b->symbolic.count ? b->symbolic.count + 1 : 0;
}

static Dim shift(const Bounds *b, uint32_t choice, Dim d) {
    if (!dim_is_symbolic(d))
        return d;
    const Bound *chosen = choice ? &b->symbolic.items[choice - 1] : NULL;
    Bound others[MOST_BOUNDS];
    uint32_t count = 0;
    for (uint32_t i = 0; i < b->constant.count; i++)
        if (!chosen || b->constant.items[i].symbol != chosen->symbol)
            others[count++] = b->constant.items[i];
    d = chosen ? substitute(&(Substitution){b->ctx, chosen, 1}, d) : d;
    return substitute(&(Substitution){b->ctx, others, count}, d);
}

bool bounds_le(const Bounds *bounds, Dim a, Dim b) {
    Context *ctx = bounds->ctx;
    bool holds = dim_le(ctx, a, b);
    for (uint32_t choice = 0; !holds && choice < count_choices(bounds); choice++)
        holds = dim_le(ctx, 0, shift(bounds, choice, dim_sub(ctx, b, a)));
    return holds;
}

bool bounds_lt(const Bounds *bounds, Dim a, Dim b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return a < b;
    return bounds_le(bounds, dim_add(bounds->ctx, a, 1), b);
}

typedef struct Shifted {
    Layout layout;
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
} Shifted;

static const Layout *shift_layout(const Bounds *b, uint32_t choice, const Layout *layout,
                                  Shifted *into) {
    for (uint32_t d = 0; d < layout->rank; d++) {
        into->sizes[d] = shift(b, choice, layout->sizes[d]);
        into->strides[d] = shift(b, choice, layout->strides[d]);
    }
    into->layout = (Layout){layout->rank, layout->width, into->sizes, into->strides,
                            shift(b, choice, layout->offset)};
    return &into->layout;
}

static bool prove(const Bounds *bounds, bool (*claim)(Context *, const Layout *, const Layout *),
                  const Layout *a, const Layout *b) {
    bool holds = claim(bounds->ctx, a, b);
    Shifted shifted[2];
    for (uint32_t choice = 0; !holds && choice < count_choices(bounds); choice++)
        holds = claim(bounds->ctx, shift_layout(bounds, choice, a, &shifted[0]),
                      shift_layout(bounds, choice, b, &shifted[1]));
    return holds;
}

bool bounds_cover(const Bounds *bounds, const Layout *outer, const Layout *inner) {
    return prove(bounds, layout_covers, outer, inner);
}

bool bounds_disjoint(const Bounds *bounds, const Layout *a, const Layout *b) {
    return prove(bounds, layout_disjoint, a, b);
}

static bool first_is_injective(Context *ctx, const Layout *layout, const Layout *unused) {
    (void)unused;
    return layout_is_injective(ctx, layout);
}

bool bounds_injective(const Bounds *bounds, const Layout *layout) {
    return prove(bounds, first_is_injective, layout, &UNKNOWN_LAYOUT);
}
