// Higher-order ops and collectives.
#include "shape/rule.h"

#include "ir/effects.h"

// The clones keep their operands' strides and offsets. A Triton wrapper's results are in the order
// of tensors_to_clone.
static void triton(RuleCall *s) {
    const Value *names = launch_get(s->node, LAUNCH_CLONES);
    const Value *operands = launch_arguments(s->node);
    if (!value_is_sequence(names))
        return;
    Map positions = {0};
    for (uint32_t i = 0; i < operands->count; i++)
        map_put(s->arena, &positions, MAP_KEY(value_text(&operands->items[2 * i])), i);
    for (uint32_t i = 0; i < names->count; i++) {
        uint32_t at = map_get(&positions, MAP_KEY(value_text(&names->items[i])));
        yield_type(s, i, at == MAP_NONE ? NULL : tensor_value(s, &operands->items[2 * at + 1]));
    }
}

static void auto_functionalized(RuleCall *s) {
    const Op *op = node_wrapped_op(s->node);
    // Without its schema, only the getitems say where the clones start among the results.
    if (op && op->schema && op->n_results == 0 && reserve_results(s, 1))
        yield_type(s, 0, type_of_kind(s->ctx, TYPE_NONE));
    Writes writes = node_functional_writes(s->arena, s->g, s->id);
    for (uint32_t i = 0; i < writes.count; i++) {
        int64_t index = value_int(&writes.items[i].result, -1);
        if (index >= 0 && reserve_results(s, index + 1))
            yield_type(s, (uint32_t)index, s->g->nodes[s->node->inputs[writes.items[i].slot]].type);
    }
}

static void with_effects(RuleCall *s) {
    const Op *op = node_wrapped_op(s->node);
    reserve_results(s, 1 + (op && op->n_results ? op->n_results : 1));
    yield_type(s, 0, tensor_at(s, 0));
    if (op && op->schema && op->n_results == 0)
        yield_type(s, 1, type_of_kind(s->ctx, TYPE_NONE));
}

// The results of the subgraph at argument `variant`. Branches may differ in all but dtype and rank.
static void subgraph_results(RuleCall *s) {
    const Graph *bodies[2];
    for (uint32_t i = 0; i < 2; i++) {
        uint32_t position =
            (uint32_t)s->variant + (op_is(s->node->op, "higher_order.cond") ? i : 0);
        NodeId attr = node_operand_at(s->node, position);
        bodies[i] = attr == NO_NODE ? NULL : s->g->nodes[attr].detail->subgraph;
        if (!bodies[i] || bodies[i]->single_output)
            return;
    }
    uint32_t count = graph_n_outputs(bodies[0]);
    for (uint32_t i = 0; i < count && reserve_results(s, count); i++) {
        NodeId first = graph_output_node(bodies[0], i), second = graph_output_node(bodies[1], i);
        if (first != NO_NODE && second != NO_NODE &&
            bodies[0]->nodes[first].type == bodies[1]->nodes[second].type)
            yield_type(s, i, bodies[0]->nodes[first].type);
    }
}

static void wait(RuleCall *s) {
    yield_type(s, 0, tensor_at(s, 0));
}

enum { SAME_ROWS, MORE_ROWS, FEWER_ROWS };

static void collective(RuleCall *s) {
    PartialTensor t = tensor_contiguous(tensor_at(s, 0));
    if (t.rank && s->variant != SAME_ROWS)
        t.sizes[0] = (s->variant == MORE_ROWS ? dim_mul : dim_floordiv)(s->ctx, t.sizes[0],
                                                                        dim_named(s, "group_size"));
    t.shaped &= t.rank || s->variant == SAME_ROWS;
    if (s->variant == SAME_ROWS && !is_in_order(s->ctx, tensor_at(s, 0)))
        t.arrangement = STRIDES_UNKNOWN;
    yield(s, 0, &t);
}

const Rule wrapper_rules[] = {
    {"higher_order.triton_kernel_wrapper_functional ", triton},
    {"higher_order.auto_functionalized higher_order.auto_functionalized_v2 ", auto_functionalized},
    {"higher_order.with_effects ", with_effects},
    {"higher_order.cond ", subgraph_results, 1},
    {"higher_order.invoke_subgraph higher_order.tag_activation_checkpoint ", subgraph_results, 0},
    {"_c10d_functional.wait_tensor ", wait},
    {"_c10d_functional.all_reduce _c10d_functional.broadcast ", collective, SAME_ROWS},
    {"_c10d_functional.all_gather_into_tensor ", collective, MORE_ROWS},
    {"_c10d_functional.reduce_scatter_tensor ", collective, FEWER_ROWS},
    {0},
};
