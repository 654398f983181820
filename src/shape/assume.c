#include "shape/assume.h"

#include "shape/rule.h"

static bool is_leaf(const Node *node) {
    return node->op->code == OP_INPUT || (node->op->code == OP_ATTR && !node->detail->subgraph);
}

// A device that the graph names anywhere, an accelerator if there is one; else NULL.
static Str named_device(const Graph *g) {
    Str found = NULL;
    for (NodeId n = 0; n < g->count && (!found || text_is(found, "cpu")); n++) {
        const Value *given = dict_get(&g->nodes[n].call->kwargs, "device");
        Str device = given && given->kind == VALUE_DEVICE ? given->text : g->nodes[n].type->device;
        found = device ? device : found;
    }
    return text_is(found, "cuda") ? intern(g->ctx, "cuda:0") : found;
}

// Tracing drops a .contiguous() that changes nothing, so one that is there shows other strides.
static bool *made_contiguous(Arena *arena, const Graph *g) {
    bool *found = NEW(arena, bool, g->count);
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        const Value *format = node->op->code == OP_CLONE ? node_arg(node, "memory_format") : NULL;
        if (format && format->kind == VALUE_ENUM && text_is(format->text, "contiguous_format") &&
            node->n_inputs)
            found[node->inputs[0]] = true;
    }
    return found;
}

// Old dumps do not annotate constants, but do annotate the copy that each is read through.
static void type_constants(Graph *g) {
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        Node *attr = node->n_inputs == 1 ? &g->nodes[node->inputs[0]] : NULL;
        if (attr && attr->op->code == OP_ATTR && attr->type->kind == TYPE_UNKNOWN &&
            type_is_tensor(node->type) && op_is(node->op, "aten.lift_fresh_copy")) {
            attr->type = node->type;
            attr->flags |= NODE_INFERRED;
        }
    }
}

typedef struct InputCount {
    uint32_t count;
    Str first;
} InputCount;

static void tally(InputCount *t, const Node *node) {
    t->first = t->count++ ? t->first : node->name;
}

// "x", or "x and 2 other inputs".
static const char *subjects(Arena *arena, InputCount t) {
    return t.count == 1 ? t.first
                        : arena_printf(arena, "%s and %u other input%s", t.first, t.count - 1,
                                       t.count == 2 ? "" : "s");
}

void assume_inputs(Graph *g, Place place) {
    Context *ctx = g->ctx;
    Arena *arena = arena_new(ctx->arena);
    const char *policy = option_text(&ctx->options, "input-strides", NULL);
    Str device = intern(ctx, option_text(&ctx->options, "input-device", NULL));
    bool device_given = device;
    const bool *strided = NULL;
    InputCount untyped = {0}, contiguous = {0}, placed = {0};
    type_constants(g);
    for (Node *node = g->nodes; node < g->nodes + g->count; node++) {
        const Type *type = node->type;
        if (node->op->code == OP_INPUT && type->kind == TYPE_UNKNOWN)
            tally(&untyped, node);
        if (!type_is_tensor(type) || (type->strides && type->device) || !is_leaf(node))
            continue;
        strided = strided ? strided : made_contiguous(arena, g);
        if (!device && !(device = named_device(g)))
            device = intern(ctx, "cpu");
        bool dense = policy ? text_is(policy, "contiguous") : !strided[node - g->nodes];
        PartialTensor t = {.arrangement = dense ? STRIDES_CONTIGUOUS : STRIDES_UNKNOWN,
                           .offset = DIM_UNKNOWN};
        node->type = complete_type(ctx, type, &t, device);
        node->flags |= NODE_INFERRED;
        if (node->type->strides && !type->strides)
            tally(&contiguous, node);
        if (node->type->device != type->device)
            tally(&placed, node);
    }
    if (contiguous.count && !policy)
        diag(&ctx->diags, SEVERITY_NOTE, place, "assumed-strides",
             "no strides for %s: assuming contiguous; override with --input-strides=unknown or "
             "--input-type='%s=DTYPE[SIZES][STRIDES]'",
             subjects(arena, contiguous), contiguous.first);
    if (placed.count && !device_given)
        diag(&ctx->diags, SEVERITY_NOTE, place, "assumed-device",
             "no device for %s: assuming %s; override with --input-device=DEVICE",
             subjects(arena, placed), device);
    if (untyped.count)
        diag(&ctx->diags, SEVERITY_NOTE, place, "missing-types",
             "no type for %s, so sizes that depend on %s are unknown; give "
             "--input-type='%s=f32[4, 8]'%s",
             subjects(arena, untyped), untyped.count == 1 ? "it" : "them", untyped.first,
             untyped.count == 1 ? "" : " for each");
    arena_free(arena);
}
