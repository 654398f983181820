// The public API's view of a graph. A graphopt_graph is a Graph.
#include "api/handle.h"

static const Node *node_of(const graphopt_graph *graph, graphopt_node node) {
    return node < graphopt_node_count(graph) ? &((const Graph *)graph)->nodes[node] : NULL;
}

static const char *lend(const graphopt_graph *graph, Str text) {
    ((const Graph *)graph)->ctx->strings_lent = true;
    return text;
}

const graphopt_graph *graphopt_get_graph(const graphopt_module *module, const char *slot) {
    const Module *m = module && !module->out_of_memory ? module->module : NULL;
    if (!m)
        return NULL;
    return (const graphopt_graph *)(text_is(slot, "main")       ? m->main
                                    : text_is(slot, "forward")  ? m->forward
                                    : text_is(slot, "backward") ? m->backward
                                                                : NULL);
}

const char *graphopt_graph_kind(const graphopt_graph *graph) {
    return graph ? graph_kind_name(((const Graph *)graph)->kind) : NULL;
}

uint32_t graphopt_node_count(const graphopt_graph *graph) {
    return graph ? ((const Graph *)graph)->count : 0;
}

const char *graphopt_node_name(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? lend(graph, n->name) : NULL;
}

const char *graphopt_node_op(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? lend(graph, n->op->name) : NULL;
}

uint32_t graphopt_operand_count(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? n->n_inputs : 0;
}

graphopt_node graphopt_operand(const graphopt_graph *graph, graphopt_node node, uint32_t index) {
    const Node *n = node_of(graph, node);
    return n && index < n->n_inputs ? n->inputs[index] : GRAPHOPT_NO_NODE;
}

int graphopt_number_argument(const graphopt_graph *graph, graphopt_node node, const char *name,
                             double *value) {
    const Node *n = node_of(graph, node);
    const Value *v = n && name ? node_arg(n, name) : NULL;
    if (!v || (v->kind != VALUE_INT && v->kind != VALUE_FLOAT && v->kind != VALUE_BOOL))
        return 0;
    if (value)
        *value = value_number(v, 0);
    return 1;
}

const char *graphopt_node_dtype(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n && type_is_tensor(n->type) ? n->type->dtype->name : NULL;
}

uint32_t graphopt_node_rank(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? n->type->rank : 0;
}

int64_t graphopt_node_size(const graphopt_graph *graph, graphopt_node node, uint32_t dimension) {
    if (dimension >= graphopt_node_rank(graph, node))
        return 0;
    return dim_hint(((const Graph *)graph)->ctx, node_of(graph, node)->type->sizes[dimension]);
}

int64_t graphopt_node_bytes(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? type_bytes_hint(((const Graph *)graph)->ctx, n->type) : 0;
}

const graphopt_graph *graphopt_node_subgraph(const graphopt_graph *graph, graphopt_node node) {
    const Node *n = node_of(graph, node);
    return n ? (const graphopt_graph *)n->detail->subgraph : NULL;
}

const char *graphopt_node_source(const graphopt_graph *graph, graphopt_node node, uint32_t *line) {
    const Node *n = node_of(graph, node);
    if (line)
        *line = n && n->source ? n->source->line : 0;
    return n && n->source ? lend(graph, n->source->file) : NULL;
}
