// The forward of a nested_compile_region returns what its backward needs, which includes its own
// operands and views of them. Taken from the operands instead, they are seen for what they are: a
// weight is free to save, and an activation need not be saved at all.
//
//     r = invoke_subgraph(block, x, w)            r = invoke_subgraph(block, x, w)
//     w_t = r[2]  # permute(w) in block     =>    w_t = permute(w)
#include "passes/partition/prepare.h"

#include "ir/effects.h"
#include "ir/module.h"
#include "rewrite/builder.h"

enum { FIRST_OPERAND = 2 }; // after the body and its identifier

// The call's operand that getitem `id` is, after `views` of the body, last first; or NO_NODE.
static NodeId find_operand(Arena *arena, const Graph *g, NodeId id, const Graph **body,
                           U32Vec *views) {
    const Node *node = &g->nodes[id];
    if (node->op->code != OP_GETITEM || node->n_inputs != 1 || !type_is_tensor(node->type))
        return NO_NODE;
    const Node *call = &g->nodes[node->inputs[0]];
    if (!op_is(call->op, "higher_order.invoke_subgraph") || !call->n_inputs ||
        !(*body = g->nodes[call->inputs[0]].detail->subgraph) ||
        node_has_effect(g, node->inputs[0]))
        return NO_NODE;
    int64_t index = value_int(value_at(&node->call->args, 1), -1);
    NodeId n =
        index >= 0 && index < UINT32_MAX ? graph_output_node(*body, (uint32_t)index) : NO_NODE;
    for (; n != NO_NODE && n >= (*body)->n_inputs; n = node_operand_at(&(*body)->nodes[n], 0)) {
        const Node *view = &(*body)->nodes[n];
        if (!op_has(view->op, OP_IS_VIEW) || view->n_inputs != 1 || !type_is_tensor(view->type))
            return NO_NODE;
        VEC_PUSH(arena, *views, n);
    }
    return n == NO_NODE ? NO_NODE : node_operand_at(call, FIRST_OPERAND + n);
}

const Graph *graph_without_returned_operands(Arena *scratch, const Graph *g) {
    if (!g->module->subgraphs.count)
        return g;
    Rewriter r = rewrite_begin(scratch, g);
    bool changed = false;
    for (NodeId n = 0; n < g->count; n++) {
        const Graph *body = NULL;
        U32Vec views = {0};
        NodeId operand = find_operand(scratch, g, n, &body, &views);
        if (operand == NO_NODE || !rewrite_allowed(g, n, "take from the call's operand")) {
            rewrite_copy(&r, n);
            continue;
        }
        changed = true;
        r.map[n] = r.map[operand];
        while (views.count) {
            const Node *view = &body->nodes[VEC_POP(views)];
            Value args = view->call->args;
            Value *items = NEW_COPY(scratch, Value, args.items, args.count);
            items[0] = NODE_VALUE(r.map[n]);
            args.items = items;
            r.map[n] = build_call(&r, n, (NewNode){view->op->name, args, view->call->kwargs});
        }
    }
    return changed ? r.to : g;
}
