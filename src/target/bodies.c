#include "target/bodies.h"

#include "ir/effects.h"

#include <math.h>

enum { WHILE_TRUE = -1, FULL_SIZE = -2 }; // the latter: its body is written for all rounds at once

typedef struct BodyRule {
    const char *op;
    bool runs_one; // of its bodies
    int sliced;    // the argument whose first dimension it loops over; 0 if it does not loop
} BodyRule;

static const BodyRule rules[] = {
    {"invoke_subgraph"},
    {"chunked", .sliced = FULL_SIZE},
    {"invoke_quant"},
    {"hints_wrapper"},
    {"cond", .runs_one = true},
    {"switch", .runs_one = true},
    {"map_impl", .sliced = 1},
    {"scan", .sliced = 2},
    {"while_loop", .sliced = WHILE_TRUE},
    {"while_loop_stack_output", .sliced = WHILE_TRUE},
};

static const BodyRule *rule_of(const Node *node) {
    for (size_t i = 0; op_has(node->op, OP_HIGHER_ORDER) && i < COUNT_OF(rules); i++)
        if (text_is(node_called_op(node)->brief, rules[i].op))
            return &rules[i];
    return NULL;
}

bool node_runs_bodies(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    for (uint32_t slot = 0; op_has(node->op, OP_HIGHER_ORDER) && slot < node->n_inputs; slot++)
        if (g->nodes[node->inputs[slot]].detail->subgraph)
            return rule_of(node) != NULL;
    return false;
}

bool node_is_loop(const Graph *g, NodeId id) {
    return node_runs_bodies(g, id) && rule_of(&g->nodes[id])->sliced;
}

typedef struct BodySum {
    Arena *arena;
    NodeMeasure measure;
    const void *data;
    double unknown_rounds; // what a while_loop counts for
    Map known;             // by body: its place in `totals`, since many calls may share it
    VEC(double) totals;
} BodySum;

static double rounds_of(const BodySum *sum, const Graph *g, const Node *node) {
    int sliced = rule_of(node)->sliced;
    if (!sliced || sliced == FULL_SIZE)
        return 1;
    NodeId first = node_operand(node, value_at(value_at(&node->call->args, (uint32_t)sliced), 0));
    const Type *type = first == NO_NODE ? NULL : g->nodes[first].type;
    return type && type_is_tensor(type) && type->rank ? (double)dim_hint(g->ctx, type->sizes[0])
                                                      : sum->unknown_rounds;
}

// The verifier bounds the nesting.
static double sum_node(BodySum *sum, const Graph *g, NodeId id) {
    if (!node_runs_bodies(g, id))
        return sum->measure(sum->data, g, id);
    const Node *node = &g->nodes[id];
    double round = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const Graph *body = g->nodes[node->inputs[slot]].detail->subgraph;
        if (body && map_get(&sum->known, MAP_KEY(body)) == MAP_NONE) {
            double total = 0;
            for (NodeId n = body->n_inputs; n + 1 < body->count; n++)
                total += sum_node(sum, body, n);
            map_put(sum->arena, &sum->known, MAP_KEY(body), sum->totals.count);
            VEC_PUSH(sum->arena, sum->totals, total);
        }
        double total = body ? sum->totals.items[map_get(&sum->known, MAP_KEY(body))] : 0;
        round = rule_of(node)->runs_one ? fmax(round, total) : round + total;
    }
    return round * rounds_of(sum, g, node);
}

static double run_sum(BodySum sum, const Graph *g, NodeId id) {
    sum.arena = arena_new(g->ctx->arena);
    double total = sum_node(&sum, g, id);
    arena_free(sum.arena);
    return total;
}

double bodies_total(const Graph *g, NodeId id, NodeMeasure measure, const void *data) {
    double total = run_sum((BodySum){NULL, measure, data, .unknown_rounds = 1}, g, id);
    return fmin(fmax(total, 0), 0x1p62);
}

static bool is_flex_attention(const Graph *g, NodeId id) {
    return text_is(g->nodes[id].op->name, "higher_order.flex_attention");
}

static double unknown_cost(const void *data, const Graph *g, NodeId id) {
    (void)data;
    bool opaque = op_has(g->nodes[id].op, OP_CUSTOM | OP_HIGHER_ORDER | OP_DATA_DEPENDENT);
    return opaque && !is_flex_attention(g, id) ? INFINITY : 1;
}

bool bodies_have_known_cost(const Graph *g, NodeId id) {
    if (op_has(g->nodes[id].op, OP_HIGHER_ORDER) && is_flex_attention(g, id))
        return true;
    return node_runs_bodies(g, id) &&
           isfinite(run_sum((BodySum){NULL, unknown_cost, .unknown_rounds = INFINITY}, g, id));
}
