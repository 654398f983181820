// --strip: takes from a module what tells of its author's program, and keeps what it computes.
#include "read/strip.h"

#include "ir/rewrite.h"

typedef struct Stripper {
    Context *ctx;
    Arena *arena;
    Map renamed; // old names, to indices in `names`; a joint graph and its halves share them
    VEC(Str) names;
} Stripper;

// Whether `name` is `stem`, followed by nothing but digits and underscores.
static bool is_numbered(Str name, const char *stem) {
    return text_starts(name, stem) &&
           !name[strlen(stem) + strspn(name + strlen(stem), "0123456789_")];
}

static bool is_generated(Str name, const Op *op) {
    static const char *const stems[] = {"primals",          "tangents",        "arg",
                                        "_tensor_constant", "output",          "fwd_seed",
                                        "bwd_seed",         "fwd_base_offset", "bwd_base_offset",
                                        "fwd_rng_state",    "bwd_rng_state",   "full_default",
                                        "true_graph",       "false_graph",     "repeated_subgraph"};
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        if (is_numbered(name, stems[i]))
            return true;
    return op && is_numbered(name, op->brief);
}

static Str plain_name(Stripper *s, Str name, const Op *op, const char *stem) {
    if (!name || is_generated(name, op))
        return name;
    uint32_t *index = map_slot(s->arena, &s->renamed, MAP_KEY(name));
    if (*index == MAP_NONE) {
        *index = s->names.count;
        VEC_PUSH(s->arena, s->names, fresh_name(s->ctx, stem));
    }
    return s->names.items[*index];
}

// The messages of assertions and the like quote source lines and paths.
static Value without_messages(Stripper *s, Value v) {
    if (v.kind == VALUE_STRING && strpbrk(v.text, " /\\"))
        return string_value(s->ctx, "stripped");
    Value *items = NEW_RAW(s->arena, Value, value_width(&v));
    for (uint32_t i = 0; i < value_width(&v); i++)
        items[i] = without_messages(s, v.items[i]);
    return v.kind < VALUE_LIST ? v : ITEMS_VALUE(v.kind, items, v.count);
}

static void strip_call(Stripper *s, Graph *g, Node *node) {
    Graph *scratch = graph_new(g->module, GRAPH_PLAIN, NULL);
    graph_add(scratch, node,
              without_messages(s, node_call_expand(s->arena, node, &node->call->args, NULL)),
              without_messages(s, node_call_expand(s->arena, node, &node->call->kwargs, NULL)));
    node->call = scratch->nodes[0].call;
    graph_free(scratch);
}

static const Kernel *stripped_kernel(Module *module, const Kernel *kernel) {
    Context *ctx = module->ctx;
    Kernel bare = {.name = intern(ctx, arena_printf(ctx->arena, "kernel_%u", kernel->index)),
                   .params = kernel->params,
                   .constants = EMPTY_DICT,
                   .configs = EMPTY_LIST};
    return kernel_intern(module, &bare);
}

static void strip_graph(Stripper *s, Graph *g, const char *stem) {
    if (!g)
        return;
    g->name = g->name ? plain_name(s, g->name, NULL, stem) : NULL;
    g->extra = NULL;
    for (NodeId id = 0; id < g->count; id++) {
        Node *node = &g->nodes[id];
        bool is_input = id < g->n_inputs, is_attr = node->op->code == OP_ATTR;
        const char *kind = is_input ? (node->role == ROLE_TANGENT ? "tangents" : "arg")
                           : is_attr || op_has(node->op, OP_PYTHON) ? "value"
                                                                    : node->op->brief;
        node->name = plain_name(s, node->name, node->op, kind);
        node->source = NULL;
        node->module = NULL;
        NodeDetail *detail = graph_edit_detail(g, id);
        detail->target = is_attr ? plain_name(s, detail->target, NULL, "value") : NULL;
        detail->origin = detail->data = detail->digest = detail->extra = NULL;
        detail->kernel = detail->kernel ? stripped_kernel(g->module, detail->kernel) : NULL;
        if (op_has(node->op, OP_EFFECT) || !op_has(node->op, OP_KNOWN))
            strip_call(s, g, node);
    }
}

void module_strip(Module *module) {
    Stripper s = {module->ctx, arena_new(module->ctx->arena)};
    module->extra = NULL;
    module->kernels.count = 0;
    module->kernels_by_key = (Map){0};
    for (uint32_t i = 0; i < module->subgraphs.count; i++)
        strip_graph(&s, (Graph *)module->subgraphs.items[i], "subgraph");
    strip_graph(&s, (Graph *)module->main, "GraphModule");
    strip_graph(&s, (Graph *)module->forward, "GraphModule");
    strip_graph(&s, (Graph *)module->backward, "GraphModule");
    arena_free(s.arena);
}
