// A graph as a class with a forward method, and its subgraphs as classes inside that.
#include "rewrite/lower.h"
#include "support/limits.h"
#include "write/fx/fx.h"
#include "write/fx/python.h"
#include "write/fx/writer.h"

FxWriter fx_writer(Buf *out, Arena *arena, bool runnable) {
    return (FxWriter){.out = out,
                      .arena = arena,
                      .runnable = runnable,
                      .instances = {.arena = arena},
                      .expressions = {.arena = arena}};
}

void fx_indent(Buf *out, unsigned depth) {
    while (depth--)
        buf_add(out, "    ", 4);
}

static bool same_comment(const Node *a, const Node *b) {
    return a->source == b->source && a->policy == b->policy &&
           a->detail->region == b->detail->region;
}

static void write_comment(Buf *out, const Node *node) {
    static const char *const policies[] = {"",
                                           "MUST_SAVE",
                                           "PREFER_SAVE",
                                           "MUST_RECOMPUTE",
                                           "PREFER_RECOMPUTE",
                                           "MUST_CPU_OFFLOAD",
                                           "PREFER_CPU_OFFLOAD"};
    buf_putc(out, '#');
    if (node->detail->region > 0)
        buf_printf(out, " ac_graph_id: %lld", (long long)node->detail->region - 1);
    if (node->policy)
        buf_printf(out, node->detail->region > 0 ? " - %s" : " recompute: %s",
                   policies[node->policy]);
    const Source *source = node->source;
    if (!source) {
        buf_puts(out, " No stacktrace found for following nodes\n");
        return;
    }
    buf_puts(out, source->backward ? " Backward of forward node: File: " : " File: ");
    python_comment(out, source->file ? source->file : "<unknown>");
    buf_putc(out, ':');
    buf_int(out, source->line);
    buf_puts(out, " in ");
    python_comment(out, source->function ? source->function : "<unknown>");
    buf_puts(out, source->code && *source->code ? ", code: " : ", code:");
    python_comment(out, source->code ? source->code : "");
    buf_putc(out, '\n');
}

// By node: the node after which its variable is cleared.
static NodeId *last_uses(Arena *arena, const Graph *g) {
    NodeId *last = NEW_RAW(arena, NodeId, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        last[n] = n;
        for (uint32_t i = 0; i < g->nodes[n].n_inputs; i++)
            last[g->nodes[n].inputs[i]] = n;
    }
    return last;
}

static void write_releases(Buf *out, const FxScope *scope, NodeId id, NodeId *last) {
    const Node *node = &scope->graph->nodes[id];
    size_t start = out->size;
    for (uint32_t i = 0; i <= node->n_inputs; i++) {
        NodeId dying = i < node->n_inputs ? node->inputs[i] : id;
        if (last[dying] != id)
            continue;
        last[dying] = NO_NODE;
        buf_puts(out, out->size == start ? ";  " : "");
        buf_puts(out, fx_name(scope, dying));
        buf_puts(out, " = ");
    }
    if (out->size != start)
        buf_puts(out, "None");
}

// Gives values to the symbols that the node defines, and keeps it alive until that is done.
static void bind_symbols(FxWriter *w, FxScope *scope, NodeId id, NodeId *last, Buf *lines,
                         unsigned depth) {
    bool is_scalar = type_is_scalar(scope->graph->nodes[id].type);
    size_t before = lines->size;
    if (fx_bind_symbols(w, scope, id, lines, depth) &&
        (last[id] == id || (is_scalar && lines->size == before)))
        last[id] = NO_NODE;
}

static void write_body(FxWriter *w, FxScope *scope, unsigned depth) {
    const Graph *g = scope->graph;
    NodeId *last = last_uses(w->arena, g);
    for (NodeId n = 0; w->runnable && n < g->n_inputs; n++)
        bind_symbols(w, scope, n, last, w->out, depth);
    const Node *commented = &(Node){.detail = &(NodeDetail){0}};
    Buf bindings = {.arena = w->arena};
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        bool dressed = w->runnable && n + 1 < g->count;
        if (dressed && !same_comment(commented, &g->nodes[n])) {
            commented = &g->nodes[n];
            buf_puts(w->out, n > g->n_inputs ? "\n" : "");
            fx_indent(w->out, depth);
            write_comment(w->out, commented);
        }
        fx_indent(w->out, depth);
        fx_statement(w, scope, n);
        bindings.size = 0;
        if (dressed) {
            bind_symbols(w, scope, n, last, &bindings, depth);
            write_releases(w->out, scope, n, last);
        }
        buf_putc(w->out, '\n');
        if (bindings.size)
            buf_add(w->out, bindings.data, bindings.size);
    }
}

static bool has_subgraphs(const Graph *g) {
    for (NodeId n = 0; n < g->count; n++)
        if (g->nodes[n].detail->subgraph)
            return true;
    return false;
}

static void write_class(FxWriter *w, const Graph *marked, const char *name, const char *path,
                        unsigned depth);

static void write_subgraphs(FxWriter *w, const Graph *g, const char *path, unsigned depth) {
    Map written = {0};
    for (NodeId n = 0; n < g->count; n++) {
        const Graph *subgraph = g->nodes[n].detail->subgraph;
        if (!subgraph || g->nodes[n].op->code != OP_ATTR)
            continue;
        Str name = intern(g->ctx, fx_attr_name(w->arena, &g->nodes[n]));
        if (map_get(&written, MAP_KEY(name)) != MAP_NONE)
            continue;
        map_put(w->arena, &written, MAP_KEY(name), n);
        const char *inner = arena_printf(w->arena, "%s.%s", path, name);
        // Repeating a shared subgraph that has its own could double the text at every level.
        uint32_t earlier = map_get(&w->class_of_graph, MAP_KEY(subgraph));
        if (earlier != MAP_NONE && has_subgraphs(subgraph)) {
            buf_printf(&w->instances, "%s = %s\n", inner, w->classes.items[earlier].path);
        } else if (depth <= LIMIT_NESTING) {
            buf_putc(w->out, '\n');
            write_class(w, subgraph, name, inner, depth);
            buf_printf(&w->instances, "%s = %s()\n", inner, inner);
        }
    }
}

static void write_class(FxWriter *w, const Graph *marked, const char *name, const char *path,
                        unsigned depth) {
    const Graph *g = graph_lower(marked);
    map_put(w->arena, &w->class_of_graph, MAP_KEY(marked), w->classes.count);
    VEC_PUSH(w->arena, w->classes, (FxClass){g, path});
    FxScope scope = fx_scope(w, g);
    fx_indent(w->out, depth);
    buf_printf(w->out, "class %s(torch.nn.Module):\n", name);
    fx_indent(w->out, depth + 1);
    buf_puts(w->out, "def forward(self");
    for (NodeId n = 0; n < g->n_inputs; n++) {
        buf_puts(w->out, ", ");
        fx_statement(w, &scope, n);
    }
    buf_puts(w->out, "):\n");
    write_body(w, &scope, depth + 2);
    write_subgraphs(w, g, path, depth + 1);
}

void fx_class(FxWriter *w, const Graph *g) {
    const char *name = g->name && !fx_is_reserved(g->name) ? g->name : "GraphModule";
    write_class(w, g, name, name, 0);
}

void fx_write_listing(Buf *out, const Graph *g) {
    FxWriter w = fx_writer(out, arena_new(out->arena), false);
    fx_class(&w, g);
    arena_free(w.arena);
}
