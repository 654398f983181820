// Ranks plan by themselves, each for its own sizes, and deadlock unless they run the same
// collectives in the same order. Only those that the backward repeats can differ, and they are
// settled here before any size is looked at:
//
//   - A checkpointed collective is repeated if the backward needs it even when all else is saved.
//     Otherwise no plan repeats it.
//   - Its place in the order is before the first backward node for which any plan could need it.
//     A plan that needs it later runs it later, but never past the next collective.
//
//     w = all_gather(shard)         backward:  w = all_gather(shard)     whether or not
//     h = tanh(mm(x, w))                       h = tanh(mm(x, w))        this plan recomputes h
//     y = x + mm(h, v)                         reduce_scatter(mm(h, g))
//                                              mm(g_h, w)
//
// Recomputing from a repeated collective stops at the next residual add, or after a few kernels.
// Otherwise any later layer could need it, and all would have to run at the start of the backward.
#include "passes/partition/rules.h"

#include "support/arith.h"

#include <stdlib.h>

enum { MOST_KERNELS = 3 }; // projection, attention, projection

static bool is_wait(const Op *op) {
    return op->code == OP_WAIT || text_is(op->brief, "wait_tensors") ||
           text_is(op->brief, "_wrap_tensor_autograd");
}

bool may_communicate(const Problem *p, NodeId id) {
    const Op *op = p->joint->nodes[id].op;
    if (op_has(op, OP_COLLECTIVE))
        return !is_wait(op);
    return p->joint->module->rank >= 0 && op_has(op, OP_CUSTOM) && !op_has(op, OP_IS_VIEW) &&
           !is_wait(op) && !text_starts(op->name, "graphopt.");
}

static bool is_checkpointed_collective(const Problem *p, NodeId id) {
    return may_communicate(p, id) && p->of[id].side == SIDE_FORWARD && p->of[id].ban == BAN_NONE;
}

// --regather checkpoints every all-gather.
static void demand_gathers(Problem *p) {
    for (NodeId n = p->joint->n_inputs; n + 1 < p->joint->count; n++) {
        Choice *c = &p->of[n];
        if (c->ban == BAN_COLLECTIVE && text_starts(p->joint->nodes[n].op->brief, "all_gather")) {
            c->ban = BAN_NONE;
            c->demand = DEMAND_REGATHER;
        }
    }
}

// Whether it only rearranges or converts results: their cast, or the `cat` that ends a gather along
// another dimension than the first.
static bool reformats(const Problem *p, NodeId id, const bool *is_result) {
    const Node *node = &p->joint->nodes[id];
    if (p->of[id].form != FORM_TENSOR || op_has(node->op, OP_REDUCTION | OP_FACTORY))
        return false;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (!is_result[node->inputs[slot]])
            return false;
    return node->op->code == OP_CAT || (node->n_inputs == 1 && op_has(node->op, OP_FUSIBLE));
}

// A cast of a collective's result counts as part of it: saving the cast would defeat the
// checkpoint.
static void extend_demands(Arena *arena, Problem *p) {
    const Graph *g = p->joint;
    bool *is_result = NEW(arena, bool, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        Choice *c = &p->of[n];
        is_result[n] = is_checkpointed_collective(p, n);
        // PyTorch 2.11 leaves a checkpointed collective's wait without a policy.
        bool untagged_wait =
            is_wait(node->op) && c->ban == BAN_COLLECTIVE && node->policy == POLICY_NONE;
        if (!node->n_inputs || !is_result[node->inputs[0]] || c->side == SIDE_BACKWARD ||
            (c->ban > BAN_LAST_FOR_SPEED && !untagged_wait))
            continue;
        is_result[n] = reformats(p, n, is_result) || c->base != n || node->op->code == OP_GETITEM ||
                       is_wait(node->op);
        if (is_result[n] && c->base == n && c->demand == DEMAND_NONE) {
            c->demand = DEMAND_REGATHER;
            c->ban = BAN_NONE;
        }
    }
}

static void ban_optional_collectives(Arena *arena, Problem *p) {
    const Graph *g = p->joint;
    bool *certain = NEW(arena, bool, g->count);
    for (NodeId n = g->count - 1; n-- > g->n_inputs;) {
        const Choice *c = &p->of[n];
        certain[n] |= c->needed;
        bool runs = certain[n] && c->side != SIDE_BACKWARD && !choice_can_save(c);
        for (uint32_t slot = 0; runs && slot < g->nodes[n].n_inputs; slot++)
            certain[g->nodes[n].inputs[slot]] = true;
    }
    bool *banned = NEW(arena, bool, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (node->op->code == OP_GETITEM || is_wait(node->op))
            for (uint32_t slot = 0; slot < node->n_inputs; slot++)
                banned[n] |= banned[node->inputs[slot]] && p->of[n].side == SIDE_FORWARD;
        else
            banned[n] = is_checkpointed_collective(p, n) && !certain[n];
        if (banned[n]) {
            p->of[n].demand = DEMAND_NONE;
            ban_node(p, n, BAN_COLLECTIVE, NO_NODE);
        }
    }
}

// Leaves out the weaker bans, which depend on sizes.
static bool may_run_again(const Choice *c, bool limited) {
    return c->side != SIDE_BACKWARD && c->ban <= (limited ? BAN_OPAQUE : BAN_REDUCTION);
}

// How a value is recomputed from a repeated collective.
typedef struct Lineage {
    NodeId collective; // NO_NODE if it is not
    NodeId mixed_at;   // the first node that combines the collective's result with anything else
    uint32_t kernels;  // the unfusible ops since
} Lineage;

static bool is_residual_add(const Problem *p, NodeId id, const Lineage *lineages) {
    const Node *node = &p->joint->nodes[id];
    if (!op_is(node->op, "aten.add") || node->n_inputs != 2)
        return false;
    for (uint32_t slot = 0; slot < 2; slot++) {
        const Lineage *branch = &lineages[node->inputs[slot]];
        NodeId other = node->inputs[1 - slot];
        if (branch->mixed_at != NO_NODE && other < branch->mixed_at &&
            p->joint->nodes[other].type->rank == node->type->rank)
            return true;
    }
    return false;
}

static void bound_recomputation(Arena *arena, Problem *p, bool limited) {
    const Graph *g = p->joint;
    Lineage *lineages = NEW(arena, Lineage, g->count);
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        const Choice *c = &p->of[n];
        Lineage own = lineages[n] = (Lineage){NO_NODE, NO_NODE, 0};
        if (!may_run_again(c, limited))
            continue;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            const Lineage *from = &lineages[node->inputs[slot]];
            own.collective = (NodeId)min_i64(own.collective, from->collective);
            own.mixed_at = (NodeId)min_i64(own.mixed_at, from->mixed_at);
            own.kernels = (uint32_t)max_i64(own.kernels, from->kernels);
        }
        if (own.collective == NO_NODE) {
            lineages[n].collective = is_checkpointed_collective(p, n) ? n : NO_NODE;
            continue;
        }
        own.kernels += c->ban >= BAN_UNFUSED;
        if (own.mixed_at == NO_NODE && node->n_inputs > 1 && c->base == n)
            own.mixed_at = n;
        if (c->side == SIDE_FORWARD && c->form == FORM_TENSOR && choice_can_save(c) &&
            (own.kernels > MOST_KERNELS || is_residual_add(p, n, lineages)))
            ban_node(p, n, BAN_RANKS, own.collective);
        else
            lineages[n] = own;
    }
}

static int compare_repeats(const void *left, const void *right) {
    const Repeat *a = left, *b = right;
    return a->before != b->before ? compare_node_ids(&a->before, &b->before)
                                  : compare_node_ids(&a->collective, &b->collective);
}

static void place_repeats(Arena *arena, Arena *scratch, Problem *p, bool limited) {
    const Graph *g = p->joint;
    // By node: the first backward node for which it may be needed.
    NodeId *first_need = node_table(scratch, g->count);
    for (NodeId n = g->count - 1; n-- > g->n_inputs;) {
        const Choice *c = &p->of[n];
        if (c->side == SIDE_BACKWARD)
            first_need[n] = n;
        else if (!may_run_again(c, limited))
            continue;
        if (c->needed && first_need[n] == NO_NODE)
            first_need[n] = g->count - 1;
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            NodeId operand = g->nodes[n].inputs[slot];
            first_need[operand] = (NodeId)min_i64(first_need[operand], first_need[n]);
        }
        if (is_checkpointed_collective(p, n))
            VEC_PUSH(arena, p->repeats, (Repeat){n, first_need[n]});
    }
    if (p->repeats.count)
        qsort(p->repeats.items, p->repeats.count, sizeof(Repeat), compare_repeats);
}

void fix_collectives(Arena *arena, Problem *p) {
    if (option_flag(&p->joint->ctx->options, "regather", false))
        demand_gathers(p);
    NodeId first = 0;
    while (first < p->joint->count && !is_checkpointed_collective(p, first))
        first++;
    if (first == p->joint->count)
        return;
    Arena *scratch = arena_new(arena);
    bool limited = limits_given(&p->joint->ctx->options);
    extend_demands(scratch, p);
    ban_optional_collectives(scratch, p);
    bound_recomputation(scratch, p, limited);
    place_repeats(arena, scratch, p, limited);
    arena_free(scratch);
}

// The backward as it is being reordered. A step is a position in the order as it was.
typedef struct Reorder {
    const Graph *g;
    Arena *arena;
    U32Vec steps, result;
    uint32_t *last_step; // by node: its last run, or NO_NODE
    uint32_t *previous;  // by step: the run of the same node before it, or NO_NODE
    bool *placed;        // by step
} Reorder;

// Appends a step, after those of the runs that it reads that are not in the result yet.
static void place(Reorder *r, uint32_t step) {
    if (r->placed[step])
        return;
    uint32_t begin = r->result.count;
    r->placed[step] = true;
    VEC_PUSH(r->arena, r->result, step);
    for (uint32_t i = begin; i < r->result.count; i++) {
        uint32_t reader = r->result.items[i];
        const Node *node = &r->g->nodes[r->steps.items[reader]];
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            uint32_t run = r->last_step[node->inputs[slot]];
            while (run != NO_NODE && run > reader)
                run = r->previous[run];
            if (run != NO_NODE && !r->placed[run]) {
                r->placed[run] = true;
                VEC_PUSH(r->arena, r->result, run);
            }
        }
    }
    qsort(r->result.items + begin, r->result.count - begin, sizeof(NodeId), compare_node_ids);
    for (uint32_t i = begin; i < r->result.count; i++)
        r->result.items[i] = r->steps.items[r->result.items[i]];
}

U32Vec order_collectives(Arena *arena, const Problem *p, U32Vec backward) {
    if (!p->repeats.count)
        return backward;
    Arena *scratch = arena_new(arena);
    Reorder r = {.g = p->joint, .arena = arena, .steps = backward};
    r.last_step = node_table(scratch, r.g->count);
    r.previous = NEW(scratch, uint32_t, backward.count);
    r.placed = NEW(scratch, bool, backward.count);
    for (uint32_t step = 0; step < backward.count; step++) {
        r.previous[step] = r.last_step[backward.items[step]];
        r.last_step[backward.items[step]] = step;
    }
    const Repeat *next = p->repeats.items, *end = next + p->repeats.count;
    for (uint32_t step = 0; step < backward.count; step++) {
        NodeId n = backward.items[step];
        const Node *node = &r.g->nodes[n];
        // The backward's own subgraphs and unknown ops may communicate as well.
        bool own = p->of[n].side == SIDE_BACKWARD &&
                   (may_communicate(p, n) || (p->sides.of[n].ordered && !is_wait(node->op)));
        bool repeated = is_checkpointed_collective(p, n);
        for (; next < end && (own ? next->before <= n : repeated && !r.placed[step]); next++)
            if (r.last_step[next->collective] != NO_NODE) // else the plan only lists the nodes
                place(&r, r.last_step[next->collective]);
        place(&r, step);
    }
    arena_free(scratch);
    return r.result;
}
