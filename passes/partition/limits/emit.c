// From a schedule of tasks back to the joint's nodes: puts in the views, getitems and scalars that
// each run needs, as late as it can.
#include "passes/partition/limits/trial.h"

#include "passes/partition/rules.h"

typedef struct PlanEmitter {
    Arena *arena;
    const Problem *problem;
    const Node *nodes;
    U32Vec order, stack;
    uint32_t *place; // by node: 1 plus the position of its latest run, or 0
} PlanEmitter;

// Asking for a size in the backward would keep the whole tensor.
static bool measures_forward_value(const PlanEmitter *e, NodeId n) {
    const Node *node = &e->nodes[n];
    return op_has(node->op, OP_METADATA) && node->n_inputs &&
           e->problem->of[node->inputs[0]].side == SIDE_FORWARD;
}

// Whether the backward has the node's value, or can be given it.
static bool is_at_hand(const PlanEmitter *e, NodeId n) {
    const Choice *choice = &e->problem->of[n];
    if (n < e->problem->joint->n_inputs)
        return true;
    // A view of an earlier copy would keep that copy alive.
    if (e->place[n])
        return choice->side == SIDE_BACKWARD || e->place[n] >= e->place[choice->base];
    return choice_can_save(choice) && !saving_may_transpose(e->problem, n) &&
           (choice->form != FORM_SCALAR || choice->ban != BAN_NONE || measures_forward_value(e, n));
}

static void append(PlanEmitter *e, NodeId n) {
    VEC_PUSH(e->arena, e->order, n);
    e->place[n] = e->order.count;
}

// A tuple's getitems follow it at once, so that each result is freed on its own.
static void append_with_items(PlanEmitter *e, NodeId n) {
    const Users *users = &e->problem->users;
    uint32_t next = e->order.count;
    for (append(e, n); next < e->order.count; next++) {
        NodeId tuple = e->order.items[next];
        for (uint32_t u = users->start[tuple]; u < users->start[tuple + 1]; u++)
            if (node_is_item(&e->nodes[users->list[u]]))
                append(e, users->list[u]);
    }
}

static void supply_operands(PlanEmitter *e, NodeId user, uint32_t first_slot) {
    for (uint32_t slot = e->nodes[user].n_inputs; slot-- > first_slot;)
        if (!is_at_hand(e, e->nodes[user].inputs[slot]))
            VEC_PUSH(e->arena, e->stack, e->nodes[user].inputs[slot]);
}

static void supply(PlanEmitter *e, NodeId user, uint32_t first_slot) {
    supply_operands(e, user, first_slot);
    while (e->stack.count) {
        NodeId n = VEC_LAST(e->stack);
        uint32_t depth = e->stack.count;
        if (!is_at_hand(e, n))
            supply_operands(e, n, 0);
        if (e->stack.count > depth)
            continue;
        e->stack.count--;
        if (!is_at_hand(e, n))
            append_with_items(e, n);
    }
}

// Drops the runs that nothing reads: getitems, mostly.
static void drop_unread(PlanEmitter *e, uint32_t first_gradient) {
    const Node *output = graph_output(e->problem->joint);
    bool *read = NEW(e->arena, bool, e->problem->joint->count);
    for (uint32_t slot = first_gradient; slot < output->n_inputs; slot++)
        read[output->inputs[slot]] = true;
    uint32_t start = e->order.count;
    for (uint32_t i = e->order.count; i-- > 0;) {
        NodeId n = e->order.items[i];
        if (!read[n] && e->problem->of[n].side != SIDE_BACKWARD)
            continue;
        read[n] = false;
        for (uint32_t slot = 0; slot < e->nodes[n].n_inputs; slot++)
            read[e->nodes[n].inputs[slot]] = true;
        e->order.items[--start] = n;
    }
    e->order.count -= start;
    if (start)
        memmove(e->order.items, e->order.items + start, e->order.count * sizeof(NodeId));
}

static void run(PlanEmitter *e, NodeId n) {
    if (n == NO_NODE)
        return;
    supply(e, n, 0);
    append_with_items(e, n);
}

Plan plan_of_reruns(Arena *arena, const Tasks *tasks, const Runs *reruns) {
    const Graph *g = tasks->problem->joint;
    PlanEmitter e = {arena, tasks->problem, g->nodes, .place = NEW(arena, uint32_t, g->count)};
    for (TaskId t = tasks->boundary, r = 0; t < tasks->count; t++) {
        for (; r < reruns->count && run_slot(reruns->items[r]) == t; r++)
            run(&e, tasks->of[run_task(reruns->items[r])].node);
        run(&e, tasks->of[t].node);
    }
    uint32_t first_gradient = graph_leading_output_slots(g, g->num_fwd_outputs);
    supply(&e, g->count - 1, first_gradient);
    drop_unread(&e, first_gradient);
    return plan_from_backward(arena, tasks->problem, e.order);
}
