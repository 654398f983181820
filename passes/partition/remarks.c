// Says why each value is saved, recomputed or computed early.
#include "passes/partition/plan.h"

#include "support/units.h"

typedef struct Remarks {
    const Problem *p;
    const Plan *plan;
    const Graph *g;
    Arena *text;
    bool *runs_forward, *runs_backward;
    bool *at_hand; // by node that is no view: the backward has it, or a view of it
} Remarks;

typedef struct Reason {
    const char *text;
    NodeId other;
} Reason;

static NodeId user_in_backward(const Remarks *r, NodeId id) {
    for (uint32_t u = r->p->users.start[id]; u < r->p->users.start[id + 1]; u++)
        if (r->runs_backward[r->p->users.list[u]])
            return r->p->users.list[u];
    return NO_NODE;
}

// The op behind a value: a view's base, a getitem's tuple.
static NodeId producer_of(const Problem *p, NodeId id) {
    id = p->of[id].base;
    const Node *node = &p->joint->nodes[id];
    bool unpacks = node->op->code == OP_GETITEM && p->of[node->inputs[0]].form == FORM_TUPLE;
    return unpacks && p->of[id].ban == BAN_NONE ? node->inputs[0] : id;
}

static NodeId largest_missing_operand(const Remarks *r, NodeId id) {
    const Node *node = &r->g->nodes[id];
    NodeId largest = NO_NODE;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId operand = r->p->of[node->inputs[slot]].base;
        if (!r->at_hand[operand] &&
            (largest == NO_NODE || r->p->of[operand].bytes > r->p->of[largest].bytes))
            largest = operand;
    }
    return largest;
}

static Reason why_unbanned_is_saved(const Remarks *r, NodeId op) {
    if (r->plan->limited)
        return (Reason){"the limit leaves room for it", NO_NODE};
    NodeId missing = largest_missing_operand(r, op);
    if (missing == NO_NODE)
        return (Reason){"keeping it costs no more than recomputing it", NO_NODE};
    const char *format = r->p->of[op].side == SIDE_FORWARD
                             ? "it is cheaper to keep than what recomputing it takes, such as %s"
                             : "the forward computes it early, as it is cheaper to keep than %s";
    return (Reason){arena_printf(r->text, format, r->g->nodes[missing].name), missing};
}

static Reason why_saved(const Remarks *r, NodeId id) {
    const Problem *p = r->p;
    NodeId op = producer_of(p, id);
    if (p->of[id].form == FORM_SCALAR && !p->of[id].needed && user_in_backward(r, id) == NO_NODE)
        return (Reason){"the backward's sizes depend on it", NO_NODE};
    if (p->of[op].ban == BAN_INPUT)
        return (Reason){"it is an input that the backward uses", NO_NODE};
    Reason reason = {NULL, p->of[op].ban_by};
    if (p->of[op].ban == BAN_NONE)
        reason = why_unbanned_is_saved(r, op);
    else if (r->plan->limited && p->of[op].ban <= BAN_LAST_FOR_SPEED)
        reason.text = arena_printf(r->text, "%s, and the limit leaves room for it",
                                   ban_reason(r->text, p, op));
    else
        reason.text = ban_reason(r->text, p, op);
    if (reason.other == r->g->count - 1)
        reason.other = NO_NODE;
    if (op == id)
        return reason;
    const char *link = p->of[id].base == op ? "a view" : "a result";
    return (Reason){arena_printf(r->text, "it is %s of %s, which is not recomputed: %s", link,
                                 r->g->nodes[op].name, reason.text),
                    op};
}

static Reason why_recomputed(const Remarks *r, NodeId id) {
    const Choice *c = &r->p->of[id];
    bool replayed = r->p->sides.of[id].ordered && op_has(r->g->nodes[id].op, OP_RANDOM);
    if (c->demand == DEMAND_GROUP || c->demand == DEMAND_OPTION)
        return (Reason){"--recompute asks for it", NO_NODE};
    if (c->demand == DEMAND_REGATHER)
        return (Reason){"the backward repeats a collective rather than save its result", NO_NODE};
    if (c->demand != DEMAND_NONE)
        return (Reason){replayed ? "it is checkpointed; any draw is replayed from a saved state"
                                 : "it is checkpointed",
                        NO_NODE};
    if (c->base != id)
        return (Reason){"it is a view, which costs nothing", c->base};
    if (c->form == FORM_SCALAR || c->form == FORM_NOTHING)
        return (Reason){"it takes no kernel", NO_NODE};
    if (r->plan->limited)
        return (Reason){"the limit leaves no room to save it", NO_NODE};
    return (Reason){"it fuses into the backward's kernels, which is cheaper than saving it",
                    user_in_backward(r, id)};
}

static void remark_on_node(const Remarks *r, NodeId id, bool *counted) {
    const Choice *c = &r->p->of[id];
    if (r->plan->saved[id]) {
        bool first = c->storage != NO_STORAGE && !counted[c->storage];
        if (first)
            counted[c->storage] = true;
        Reason reason = why_saved(r, id);
        remark(r->g, id, VERDICT_SAVED, first ? c->bytes : 0, reason.other, reason.text);
    }
    if (!r->runs_forward[id] || r->g->nodes[id].op->code == OP_ATTR)
        return;
    if (r->runs_backward[id]) {
        Reason reason = why_recomputed(r, id);
        remark(r->g, id, VERDICT_RECOMPUTED, c->base == id ? c->bytes : 0, reason.other,
               reason.text);
    } else if (c->side == SIDE_UNCLAIMED && !r->plan->saved[id]) {
        remark(r->g, id, VERDICT_MOVED, 0, NO_NODE,
               "the forward computes it early, on the way to a saved value");
    }
}

void remark_on_plan(Arena *arena, const Problem *p, const Plan *plan) {
    const Graph *g = p->joint;
    Remarks r = {.p = p,
                 .plan = plan,
                 .g = g,
                 .text = g->ctx->arena,
                 .runs_forward = NEW(arena, bool, g->count),
                 .runs_backward = NEW(arena, bool, g->count),
                 .at_hand = NEW(arena, bool, g->count)};
    for (uint32_t i = 0; i < plan->forward.count; i++)
        r.runs_forward[plan->forward.items[i]] = true;
    for (uint32_t i = 0; i < plan->backward.count; i++)
        r.runs_backward[plan->backward.items[i]] = true;
    for (NodeId n = 0; n < g->count; n++)
        r.at_hand[p->of[n].base] |= plan->saved[n] || r.runs_backward[n];
    bool *counted = NEW(arena, bool, p->sides.storage.count);
    for (NodeId n = 0; n < g->count; n++)
        remark_on_node(&r, n, counted);
}
