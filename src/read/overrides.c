#include "read/overrides.h"

#include "read/text/parser.h"
#include "support/units.h"

const OptionSpec read_options[] = {
    {"num-fwd-outputs", OPTION_INT, "N", "how many outputs belong to the forward"},
    {"graph-kind", OPTION_CHOICE, "joint|forward|backward|plain",
     "what a dump is, where it does not say"},
    {"hint", OPTION_TEXT, "SYMBOL=N", "the value to count a symbolic size at, as in s0=8"},
    {"side", OPTION_TEXT, "NODE=SIDE", "pin a node to the forward or the backward"},
    {"schema", OPTION_TEXT, "SCHEMA", "a custom op's schema: 'demo::scale_(Tensor(a!) x) -> ()'"},
    {"input-type", OPTION_TEXT, "NAME=TYPE",
     "the type of an input or other node, as in 'x=f32[4, 8][8, 1]cpu'"},
    {"input-strides", OPTION_CHOICE, "contiguous|unknown",
     "what to assume where a dump omits an input's strides"},
    {"input-device", OPTION_TEXT, "DEVICE", "what to assume where a dump omits an input's device"},
    {"fragment", OPTION_FLAG, NULL, "read a dump that lacks its start or its end"},
    {"strip", OPTION_FLAG, NULL,
     "drop source lines, paths, names, constants' elements and kernels' code"},
    {0},
};

static Status bad_option(Context *ctx, const char *name, const char *value, const char *problem) {
    return diag_bad_input(&ctx->diags, NOWHERE, "bad-option", "--%s=%s: %s", name, value, problem);
}

// Splits NAME=VALUE.
static bool split(Line text, Line *name, Line *value) {
    text = line_trim(text);
    const char *equals = line_find(text, "=");
    if (!equals || equals == text.text)
        return false;
    *name = (Line){text.text, equals};
    *value = line_trim((Line){equals + 1, text.end});
    return true;
}

// The next of the comma-separated parts of an option's value.
static Line next_part(const char **rest) {
    Line part = {*rest, strchrnul(*rest, ',')};
    *rest = *part.end ? part.end + 1 : NULL;
    return part;
}

Status apply_schemas(Context *ctx) {
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(&ctx->options, "schema", &cursor));)
        if (!op_declare(ctx, text, 0))
            return bad_option(ctx, "schema", text,
                              "expected a schema such as 'demo::scale_(Tensor(a!) x, float by) "
                              "-> ()'");
    return STATUS_OK;
}

Status apply_hints(Context *ctx) {
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(&ctx->options, "hint", &cursor));)
        for (const char *rest = text; rest;) {
            Line name, value;
            int64_t hint;
            if (!split(next_part(&rest), &name, &value) ||
                !parse_int(value.text, line_length(value), &hint) || hint < 0)
                return bad_option(ctx, "hint", text, "expected a symbol and a size, as in s0=8");
            Str interned = intern_line(ctx, name);
            uint32_t known = symbols_all(ctx).count;
            Symbol *symbol = symbol_get(ctx, interned);
            if (symbol->index >= known)
                diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "unused-hint",
                     "--hint: the graph has no symbol `%s`", interned);
            symbol->has_hint = true;
            symbol->hint = hint;
        }
    return STATUS_OK;
}

// By its name in the graph, or for inputs and attrs in the program.
static Node *find_node(Graph *g, Line name) {
    Str interned = intern_line(g->ctx, name);
    NodeId id = graph_find(g, interned);
    for (NodeId n = 0; id == NO_NODE && n < g->count; n++)
        if (g->nodes[n].detail->target == interned)
            id = n;
    return id == NO_NODE ? NULL : &g->nodes[id];
}

Status apply_types(Graph *g) {
    Context *ctx = g->ctx;
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(&ctx->options, "input-type", &cursor));) {
        Line name, value;
        const Type *type = split((Line){text, text + strlen(text)}, &name, &value)
                               ? type_from_annotation(ctx, value)
                               : NULL;
        if (!type)
            return bad_option(ctx, "input-type", text,
                              "expected a name and a type, as in 'x=f32[4, 8]', "
                              "'x=f32[4, 8][1, 4]cuda:0' or 'n=Sym(s0)'");
        Node *node = find_node(g, name);
        if (!node)
            return bad_option(ctx, "input-type", text, "the graph has no node of that name");
        node->type = type;
    }
    return STATUS_OK;
}

Status apply_sides(Graph *g) {
    Context *ctx = g->ctx;
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(&ctx->options, "side", &cursor));)
        for (const char *rest = text; rest;) {
            Line name, side;
            if (!split(next_part(&rest), &name, &side) ||
                (!line_is(side, "forward") && !line_is(side, "backward")))
                return bad_option(ctx, "side", text, "expected NODE=forward or NODE=backward");
            Node *node = find_node(g, name);
            if (!node)
                return bad_option(ctx, "side", text, "the graph has no node of that name");
            node->tag = line_is(side, "forward") ? TAG_MUST_BE_FORWARD : TAG_MUST_BE_BACKWARD;
        }
    return STATUS_OK;
}

enum { NAMES_SHOWN = 4 };

static void add_name(Buf *list, uint32_t *count, const char *name) {
    if (*count <= NAMES_SHOWN)
        buf_printf(list, "%s%s", *count ? ", " : "", *count < NAMES_SHOWN ? name : "...");
    ++*count;
}

static void note_symbols(Arena *arena, const Graph *g, Place place) {
    Context *ctx = g->ctx;
    if (!symbols_all(ctx).count)
        return;
    SymbolVec used = {0};
    bool *seen = NEW(arena, bool, ctx->types.count);
    Buf names = {.arena = arena};
    uint32_t count = 0;
    Map named = {0};
    Str first = NULL;
    for (NodeId n = 0; n < g->count; n++) {
        const Type *type = g->nodes[n].type;
        used.count = 0;
        if (!seen[type->index])
            type_collect_symbols(ctx, type, arena, &used);
        seen[type->index] = true;
        for (uint32_t i = 0; i < used.count; i++) {
            const Symbol *symbol = used.items[i];
            if (symbol->has_hint || map_get(&named, symbol->index) != MAP_NONE)
                continue;
            map_put(arena, &named, symbol->index, 0);
            first = first ? first : symbol->name;
            add_name(&names, &count, symbol->name);
        }
    }
    if (count)
        diag(&ctx->diags, SEVERITY_NOTE, place, "assumed-hint",
             "counting bytes with %s at %d; override with --hint=%s=N", buf_text(&names),
             DIM_DEFAULT_HINT, first);
}

// Python callables have no schemas to give, nor have packets of overloads.
static bool lacks_schema(const Op *op) {
    return op && !op_has(op, OP_KNOWN) && !text_starts(op->name, "py.") &&
           !text_starts(op->name, "method.") && !text_starts(op->name, "module.") &&
           !text_starts(op->name, "operator.") && !text_starts(op->name, "higher_order.") &&
           op->packet != op->name;
}

static void note_schemas(Arena *arena, const Graph *g, Place place) {
    bool *seen = NEW(arena, bool, g->ctx->ops.count);
    Buf names = {.arena = arena};
    uint32_t count = 0;
    for (NodeId n = 0; n < g->count; n++) {
        const Op *op = g->nodes[n].op;
        const Value *first = value_at(&g->nodes[n].call->args, op->code == OP_WITH_EFFECTS);
        if (op_has(op, OP_HIGHER_ORDER) && first && first->kind == VALUE_OP)
            op = first->op;
        if (!seen[op->index] && lacks_schema(op))
            add_name(&names, &count, op->name);
        seen[op->index] = true;
    }
    if (count)
        diag(&g->ctx->diags, SEVERITY_NOTE, place, "assumed-schema",
             "no schema for %s: taking %s to have any effect; override with "
             "--schema='NAMESPACE::NAME(Tensor(a!) x, ...) -> ()'",
             buf_text(&names), count == 1 ? "it" : "them");
}

void note_unknowns(const Module *module, Place place) {
    Arena *arena = arena_new(module->ctx->arena);
    note_symbols(arena, module->main, place);
    note_schemas(arena, module->main, place);
    arena_free(arena);
}
