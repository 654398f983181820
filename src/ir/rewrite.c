#include "ir/rewrite.h"

#include "ir/module.h"

static Graph *empty_like(const Graph *g) {
    Graph *made = graph_new(g->module, g->kind, g->name);
    made->num_fwd_outputs = g->num_fwd_outputs;
    made->single_output = g->single_output;
    made->extra = g->extra;
    graph_reserve(made, g->count + 8);
    return made;
}

Rewriter rewrite_begin(Arena *scratch, const Graph *from) {
    return (Rewriter){from, empty_like(from), node_table(scratch, from->count)};
}

NodeId rewrite_copy(Rewriter *r, NodeId id) {
    const Node *node = &r->from->nodes[id];
    NodeId *inputs = NEW_RAW(r->to->arena, NodeId, node->n_inputs);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        inputs[slot] = r->map[node->inputs[slot]];
    return r->map[id] = graph_append(r->to, node, inputs);
}

Graph *graph_filter(const Graph *g, const bool *keep) {
    Arena *scratch = arena_new(g->ctx->arena);
    Rewriter r = rewrite_begin(scratch, g);
    for (NodeId n = 0; n < g->count; n++)
        if (!keep || keep[n])
            rewrite_copy(&r, n);
    arena_free(scratch);
    return r.to;
}

Graph *graph_clone(const Graph *g) {
    Graph *copy = graph_filter(g, NULL);
    for (NodeId n = 0; n < g->count; n++)
        if (g->nodes[n].marks)
            copy->nodes[n].marks =
                NEW_COPY(copy->arena, uint8_t, g->nodes[n].marks, g->nodes[n].n_inputs);
    return copy;
}
