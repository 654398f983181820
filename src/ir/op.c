// Ops are made on first use, from the generated table and the traits kept by hand.
#include "ir/op.h"

#include <stdlib.h>

// What an op's name tells even if it has no schema.
enum { NAMESPACE_FLAGS = OP_HIGHER_ORDER | OP_COLLECTIVE | OP_RANDOM | OP_PYTHON };

typedef struct OpRow {
    const char *name, *signature;
    uint32_t flags;
    const char *inplace_twin;
} OpRow;

static const OpRow rows[] = {
#define ROW(name, signature, flags, twin) {name, signature, flags, twin},
#include "ir/op_table.def"
#undef ROW
};

typedef struct Traits {
    const char *names; // packets or overloads, each followed by a space; a * stands for any ending
    OpCode code;
    uint32_t flags;
    OpCost cost;
    OpControl control;
    uint32_t inductor;
    const char *inplace_twin;
    const char *writes; // where the schema is wrong: the one parameter that it writes, or ""
} Traits;

static const Traits traits[] = {
#include "ir/op_traits.def"
};

static int compare_row(const void *name, const void *row) {
    return strcmp(name, ((const OpRow *)row)->name);
}

static const OpRow *find_row(const char *name) {
    return bsearch(name, rows, COUNT_OF(rows), sizeof *rows, compare_row);
}

static bool lists(const char *names, const Op *op) {
    for (const char *word = names, *end; (end = strchr(word, ' ')); word = end + 1) {
        size_t length = (size_t)(end - word);
        if (end[-1] == '*' ? strncmp(word, op->name, length - 1) == 0
                           : (length == str_length(op->packet) || length == str_length(op->name)) &&
                                 memcmp(word, op->name, length) == 0)
            return true;
    }
    return false;
}

// What follows from the schema alone.
static void classify(Op *op) {
    bool writes = false;
    for (uint32_t i = 0; i < op->n_params; i++)
        writes |= op->params[i].written;
    if (writes)
        op->flags = (op->flags | OP_MUTATES) & ~(uint32_t)OP_MAY_ALIAS;
    else if (op->n_results == 0)
        op->flags |= OP_EFFECT;
    else if (op->n_params && op->params[0].alias && op->results[0].alias)
        op->flags |= op_has(op, OP_CUSTOM) ? OP_MAY_ALIAS : OP_IS_VIEW;
}

static void correct_writes(Context *ctx, Op *op, const char *written) {
    Param *params = NEW_COPY(ctx->arena, Param, op->params, op->n_params);
    for (uint32_t i = 0; i < op->n_params; i++)
        params[i].written = text_is(params[i].name, written);
    op->params = params;
    op->flags = *written ? op->flags | OP_MUTATES : op->flags & ~(uint32_t)OP_MUTATES;
}

static void apply_traits(Context *ctx, Op *op) {
    for (const Traits *t = traits; t < traits + COUNT_OF(traits); t++) {
        if (!lists(t->names, op))
            continue;
        op->code = t->code ? t->code : op->code;
        op->cost = t->cost ? t->cost : op->cost;
        op->inplace_twin = t->inplace_twin ? t->inplace_twin : op->inplace_twin;
        if (t->flags & (OP_IS_VIEW | OP_MAY_ALIAS))
            op->flags &= ~(uint32_t)(OP_IS_VIEW | OP_MAY_ALIAS);
        op->flags |= t->flags;
        op->inductor |= t->inductor;
        op->control = t->control ? t->control : op->control;
        if (t->writes)
            correct_writes(ctx, op, t->writes);
    }
    if (op->code == OP_AS_STRIDED || op->code == OP_AS_STRIDED_SCATTER ||
        op_has(op, OP_READS_STORAGE))
        op->flags |= OP_READS_STORAGE | OP_READS_STRIDES;
    // PyTorch has one tag for "may alias or write", and these only write.
    if (op_has(op, OP_KEEPS_STATISTICS))
        op->flags &= ~(uint32_t)OP_MAY_ALIAS;
    // Attention's backward redraws its dropout from the seed that it is given.
    if (op_has(op, OP_SEEDED) || op->cost == COST_ATTENTION_BACKWARD)
        op->flags &= ~(uint32_t)OP_RANDOM;
    if (op_has(op, OP_POINTWISE | OP_IS_VIEW | OP_FACTORY | OP_SCALAR | OP_METADATA | OP_SEEDED) &&
        !op_has(op, OP_RANDOM))
        op->flags |= OP_FUSIBLE;
    // An out= overload shares its packet's traits, but is no copy, cast or view.
    if (op_has(op, OP_MUTATES)) {
        op->flags &=
            ~(uint32_t)(OP_FUSIBLE | OP_FACTORY | OP_UNINITIALIZED | OP_IS_VIEW | OP_WRITES_PART);
        op->code = op->code == OP_COPY_ || op->code == OP_TRITON_MUTATION ? op->code : OP_OTHER;
        op->inplace_twin = NULL;
    }
}

static void split_name(Context *ctx, Op *op) {
    const char *first = strchr(op->name, '.'), *last = strrchr(op->name, '.');
    bool plain_callable = text_starts(op->name, "py.") || text_starts(op->name, "module.");
    bool has_overload = first != last && !plain_callable;
    op->packet = has_overload ? intern_n(ctx, op->name, (size_t)(last - op->name)) : op->name;
    last = strrchr(op->packet, '.');
    op->brief = last ? intern(ctx, last + 1) : op->packet;
}

static bool read_signature(Context *ctx, const char *signature, Op *op) {
    ParamVec params = {0}, results = {0};
    if (!schema_parse(ctx, signature, &params, &results))
        return false;
    op->params = params.items;
    op->n_params = params.count;
    op->results = results.items;
    op->n_results = results.count;
    return true;
}

static void adopt_row(Context *ctx, Op *op, const OpRow *row) {
    Buf schema = {.arena = ctx->arena};
    const char *dot = strchr(row->name, '.');
    size_t length = strlen(dot + 1) - (text_ends(row->name, ".default") ? strlen(".default") : 0);
    buf_printf(&schema, "%.*s::%.*s%s", (int)(dot - row->name), row->name, (int)length, dot + 1,
               row->signature);
    op->schema = intern_n(ctx, schema.data, schema.size);
    op->flags = row->flags | OP_KNOWN;
    op->inplace_twin = row->inplace_twin;
    if (read_signature(ctx, row->signature, op))
        classify(op);
}

// A call through a packet, torch.ops.aten.add(...), is known if the packet has but one overload
// that it could mean.
static const OpRow *find_packet_row(Context *ctx, const Op *op) {
    const OpRow *row = find_row(arena_printf(ctx->arena, "%s.default", op->name));
    for (int step = -1; row && step <= 1; step += 2)
        for (ptrdiff_t i = row - rows + step; i >= 0 && i < (ptrdiff_t)COUNT_OF(rows); i += step) {
            if (!text_starts(rows[i].name, op->name) || rows[i].name[str_length(op->name)] != '.')
                break;
            if (!text_ends(rows[i].name, "out"))
                return NULL;
        }
    return row;
}

static Op *op_new(Context *ctx, Str name) {
    Op *op = NEW(ctx->arena, Op, 1);
    *op = (Op){.name = name, .index = ctx->ops.count};
    split_name(ctx, op);
    const OpRow *row = op->packet == name ? find_packet_row(ctx, op) : find_row(name);
    if (row)
        adopt_row(ctx, op, row);
    apply_traits(ctx, op);
    if (!op_has(op, OP_KNOWN)) {
        *op = (Op){op->name,
                   op->packet,
                   op->brief,
                   op->index,
                   .flags = OP_CUSTOM | (op->flags & NAMESPACE_FLAGS),
                   .control = op->control};
    }
    return op;
}

static bool has_name(const void *op, const void *name) {
    return ((const Op *)op)->name == name;
}

const Op *op_named(Context *ctx, Str key) {
    const Op *op = set_find(&ctx->ops, str_index(key), has_name, key);
    if (!op) {
        op = op_new(ctx, key);
        set_add(ctx->arena, &ctx->ops, str_index(key), op);
    }
    return op;
}

const Op *op_get_n(Context *ctx, const char *name, size_t length) {
    return op_named(ctx, intern_n(ctx, name, length));
}

const Op *op_get(Context *ctx, const char *name) {
    return op_get_n(ctx, name, strlen(name));
}

static bool same_aliasing(const Param *a, const Param *b, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (a[i].written != b[i].written || !a[i].alias != !b[i].alias ||
            a[i].has_default != b[i].has_default ||
            !value_equal(&a[i].default_value, &b[i].default_value))
            return false;
    return true;
}

static bool declared_alike(const Op *a, const Op *b) {
    return !((a->flags ^ b->flags) & (OP_EFFECT | OP_POINTWISE | OP_DISPUTED)) &&
           a->n_params == b->n_params && a->n_results == b->n_results &&
           same_aliasing(a->params, b->params, a->n_params) &&
           same_aliasing(a->results, b->results, a->n_results);
}

const Op *op_declare(Context *ctx, const char *schema, uint32_t flags) {
    const char *colons = strstr(schema, "::"), *open = strchr(schema, '(');
    if (!colons || !open || colons == schema || open <= colons + 2)
        return NULL;
    bool has_overload = memchr(colons, '.', (size_t)(open - colons)) != NULL;
    for (const char *c = schema; c < open; c++)
        if (!char_is_name(*c) && c != colons && c != colons + 1 && (*c != '.' || c < colons))
            return NULL;
    Op parsed = {.flags = flags | OP_KNOWN | OP_CUSTOM};
    if (!read_signature(ctx, open, &parsed))
        return NULL;
    Op *op = (Op *)op_get(ctx, arena_printf(ctx->arena, "%.*s.%.*s%s", (int)(colons - schema),
                                            schema, (int)(open - colons - 2), colons + 2,
                                            has_overload ? "" : ".default"));
    // What the table says of an op stands: analyses rely on the parameters of those with a code.
    if (!op_has(op, OP_CUSTOM))
        return op;
    classify(&parsed);
    parsed.flags |= op->schema && !declared_alike(op, &parsed) ? OP_DISPUTED : 0;
    op->schema = intern(ctx, schema);
    op->flags = parsed.flags | (op->flags & NAMESPACE_FLAGS);
    op->params = parsed.params;
    op->n_params = parsed.n_params;
    op->results = parsed.results;
    op->n_results = parsed.n_results;
    return op;
}

bool op_may_alias(const Op *op) {
    if (op_has(op, OP_KNOWN))
        return op_has(op, OP_MAY_ALIAS);
    return op_has(op, OP_PYTHON) || text_starts(op->name, "aten.") ||
           text_starts(op->name, "prims.");
}

int op_param_index(const Op *op, const char *name) {
    for (uint32_t i = 0; i < op->n_params; i++)
        if (op->params[i].name[0] == name[0] && text_is(op->params[i].name, name))
            return (int)i;
    return -1;
}
