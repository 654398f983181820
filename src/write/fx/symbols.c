// The variables of a forward method: nodes, and the symbols of sizes that are written in place.
#include "write/fx/python.h"
#include "write/fx/writer.h"

bool fx_is_reserved(const char *name) {
    return text_listed("self torch device inf nan math operator slice complex getattr Ellipsis ",
                       name, strlen(name)) ||
           !python_is_identifier(name, strlen(name));
}

static void want_dim(FxWriter *w, FxScope *scope, Map *seen, Dim d) {
    if (!dim_is_symbolic(d) || map_get(seen, (uint64_t)d) != MAP_NONE)
        return;
    map_put(w->arena, seen, (uint64_t)d, 0);
    uint32_t count;
    const DimTerm *terms = dim_terms(scope->graph->ctx, d, &count);
    for (uint32_t t = 0; t < count; t++) {
        for (uint32_t i = 0; i < terms[t].count; i++) {
            const DimAtom *atom = terms[t].atoms[i];
            if (atom->symbol)
                map_put(w->arena, &scope->wanted, MAP_KEY(atom->symbol->name), 0);
            for (uint32_t a = 0; !atom->symbol && a < atom->count; a++)
                want_dim(w, scope, seen, atom->args[a]);
        }
    }
}

static void want_value(FxWriter *w, FxScope *scope, Map *seen, const Value *v) {
    if (v->kind == VALUE_SYMBOLIC) {
        want_dim(w, scope, seen, v->dim);
        dim_print(&w->expressions, scope->graph->ctx, v->dim);
        buf_putc(&w->expressions, '\n');
    }
    for (uint32_t i = 0; i < value_width(v); i++)
        want_value(w, scope, seen, &v->items[i]);
}

static bool is_own_symbol(const Context *ctx, const Node *node) {
    const Symbol *symbol =
        type_is_scalar(node->type) ? dim_as_symbol(ctx, node->type->value) : NULL;
    return symbol && symbol->name == node->name;
}

FxScope fx_scope(FxWriter *w, const Graph *g) {
    FxScope scope = {.graph = g, .names = NEW_RAW(w->arena, const char *, g->count)};
    Map seen = {0}, taken = {0};
    for (NodeId n = 0; n < g->count; n++) {
        const Call *call = g->nodes[n].call;
        want_value(w, &scope, &seen, &call->args);
        want_value(w, &scope, &seen, &call->kwargs);
    }
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        bool hides_symbol = scope.wanted.count && !is_own_symbol(g->ctx, node) &&
                            map_get(&scope.wanted, MAP_KEY(node->name)) != MAP_NONE;
        Str name = node->name;
        if (hides_symbol || fx_is_reserved(name)) {
            if (!taken.count)
                taken = graph_names(w->arena, g);
            const char *stem = arena_printf(w->arena, "%s_", name);
            if (!python_is_identifier(stem, strlen(stem)))
                stem = arena_printf(w->arena, "node_%u_", n);
            while (map_get(&taken, MAP_KEY(name = intern(g->ctx, stem))) != MAP_NONE)
                stem = arena_printf(w->arena, "%s_", stem);
            map_put(w->arena, &taken, MAP_KEY(name), n);
        }
        scope.names[n] = name;
    }
    return scope;
}

// The name of the symbol that `d` is, if an argument needs it and it has no value yet.
static Str claim(FxWriter *w, FxScope *scope, Dim d) {
    const Symbol *symbol = dim_is_symbolic(d) ? dim_as_symbol(scope->graph->ctx, d) : NULL;
    if (!symbol || map_get(&scope->wanted, MAP_KEY(symbol->name)) == MAP_NONE ||
        map_get(&scope->bound, MAP_KEY(symbol->name)) != MAP_NONE || fx_is_reserved(symbol->name))
        return NULL;
    map_put(w->arena, &scope->bound, MAP_KEY(symbol->name), 0);
    return symbol->name;
}

static bool bind_symbol(FxWriter *w, FxScope *scope, Dim d, const char *node, const char *query,
                        Buf *lines, unsigned depth) {
    Str symbol = claim(w, scope, d);
    if (symbol && !text_is(node, symbol)) {
        fx_indent(lines, depth);
        buf_printf(lines, "%s = %s%s  # size symbol\n", symbol, node, query);
    }
    return symbol != NULL;
}

bool fx_bind_symbols(FxWriter *w, FxScope *scope, NodeId id, Buf *lines, unsigned depth) {
    if (!scope->wanted.count)
        return false;
    const Node *node = &scope->graph->nodes[id];
    const Type *type = node->type;
    const char *name = fx_name(scope, id);
    if (type_is_scalar(type))
        return bind_symbol(w, scope, type->value, name, "", lines, depth) ||
               is_own_symbol(scope->graph->ctx, node);
    if (!type_is_tensor(type) || scope->bound.count == scope->wanted.count)
        return false;
    bool used = bind_symbol(w, scope, type->offset, name, ".storage_offset()", lines, depth);
    for (uint32_t i = 0; i < type->rank; i++) {
        const char *query = arena_printf(w->arena, ".size(%u)", i);
        used |= bind_symbol(w, scope, type->sizes[i], name, query, lines, depth);
    }
    for (uint32_t i = 0; type->strides && i < type->rank; i++) {
        const char *query = arena_printf(w->arena, ".stride(%u)", i);
        used |= bind_symbol(w, scope, type->strides[i], name, query, lines, depth);
    }
    return used;
}

void fx_define_functions(FxWriter *w, Buf *out) {
    static const char *const functions[][2] = {
        {"FloorDiv", "operator.floordiv"},
        {"CleanDiv", "operator.floordiv"},
        {"CeilDiv", "lambda a, b: -(-a // b)"},
        {"ModularIndexing", "lambda a, b, c: a // b % c"},
        {"Mod", "operator.mod"},
        {"PythonMod", "operator.mod"},
        {"Max", "max"},
        {"Min", "min"},
        {"Abs", "abs"},
        {"Eq", "operator.eq"},
        {"Ne", "operator.ne"},
        {"Lt", "operator.lt"},
        {"Le", "operator.le"},
        {"Gt", "operator.gt"},
        {"Ge", "operator.ge"},
        {"IntTrueDiv", "operator.truediv"},
        {"FloatTrueDiv", "operator.truediv"},
        {"PowByNatural", "operator.pow"},
        {"FloatPow", "operator.pow"},
        {"ToFloat", "float"},
        {"TruncToInt", "math.trunc"},
        {"FloorToInt", "math.floor"},
        {"CeilToInt", "math.ceil"},
        {"RoundToInt", "round"},
        {"TruncToFloat", "lambda a: float(math.trunc(a))"},
        {"RoundDecimal", "round"},
        {"OpaqueUnaryFn_sqrt", "math.sqrt"},
        {"OpaqueUnaryFn_log2", "math.log2"},
        {"sqrt", "math.sqrt"},
        {"TrueDiv", "operator.truediv"},
        {"Pow", "operator.pow"},
        {"Not", "operator.not_"},
        {"And", "lambda *a: all(a)"},
        {"Or", "lambda *a: any(a)"},
        {"floor", "math.floor"},
        {"ceiling", "math.ceil"},
        {"Identity", "lambda a: a"},
    };
    const char *used = buf_text(&w->expressions);
    for (size_t i = 0; *used && i < COUNT_OF(functions); i++)
        if (strstr(used, arena_printf(w->arena, "%s(", functions[i][0])))
            buf_printf(out, "%s = %s\n", functions[i][0], functions[i][1]);
}
