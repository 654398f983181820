// A stream synchronization is traced as control_deps(after, body, *passed), where `after` only
// says what must run first. All of the forward has run by the time the backward does, so its nodes
// leave that list. They would otherwise be saved, and an earlier control_deps cannot be.
#include "passes/partition/prepare.h"

#include "analysis/sides.h"
#include "ir/rewrite.h"

static const Value *waits_of(const Node *node) {
    const Value *after = value_at(&node->call->args, 0);
    return value_is_sequence(after) && text_is(node->op->name, "higher_order.control_deps") ? after
                                                                                            : NULL;
}

static bool is_forward_node(const Sides *sides, const Node *node, const Value *v) {
    NodeId operand = node_operand(node, v);
    return operand != NO_NODE && side_of(sides, operand) == SIDE_FORWARD;
}

// Returns whether it dropped any.
static bool copy_without_waits(Arena *arena, Rewriter *r, const Sides *sides, NodeId id) {
    const Node *node = &r->from->nodes[id];
    const Value *after = waits_of(node);
    Value *kept = NEW(arena, Value, after->count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < after->count; i++)
        if (!is_forward_node(sides, node, &after->items[i]))
            kept[count++] = node_call_expand(arena, node, &after->items[i], r->map);
    Value args = node_call_expand(arena, node, &node->call->args, r->map);
    Value *items = NEW_COPY(arena, Value, args.items, args.count);
    items[0] = ITEMS_VALUE(after->kind, kept, count);
    args.items = items;
    r->map[id] =
        graph_add(r->to, node, args, node_call_expand(arena, node, &node->call->kwargs, r->map));
    return count < after->count;
}

const Graph *graph_without_forward_waits(Arena *scratch, const Graph *g) {
    NodeId first = g->n_inputs;
    while (first + 1 < g->count && !waits_of(&g->nodes[first]))
        first++;
    if (first + 1 >= g->count)
        return g;
    Sides sides = sides_analyse(scratch, g, g->num_fwd_outputs);
    Rewriter r = rewrite_begin(scratch, g);
    bool changed = false;
    for (NodeId n = 0; n < g->count; n++) {
        if (side_of(&sides, n) == SIDE_BACKWARD && waits_of(&g->nodes[n]))
            changed |= copy_without_waits(scratch, &r, &sides, n);
        else
            rewrite_copy(&r, n);
    }
    return changed ? r.to : g;
}
