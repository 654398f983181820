// Finds what leaves no finite cut: a node that the backward may not run, joined to one that it must
// by values that cannot be saved. Soft demands give way; the rest are errors.
#include "passes/partition/rules.h"

enum { MOST_CONFLICTS = 10, MOST_STEPS = 12 };

typedef struct ConflictCheck {
    Problem *p;
    Arena *arena;
    // By node that can be neither saved nor recomputed: the operand that makes it so, or itself.
    NodeId *stuck;
    uint32_t n_conflicts;
} ConflictCheck;

static const char *why_unsaveable(const Choice *c) {
    return c->form == FORM_TUPLE  ? "a tuple cannot be saved"
           : c->form == FORM_VIEW ? "a view is saved through its base"
                                  : "it has no value to save";
}

static const char *why_required(const ConflictCheck *k, NodeId id) {
    const Problem *p = k->p;
    if (p->of[id].demand == DEMAND_OPTION)
        return "--recompute names it";
    if (p->of[id].demand == DEMAND_POLICY)
        return "its checkpoint policy is MUST_RECOMPUTE";
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++)
        if (p->of[p->users.list[u]].side == SIDE_BACKWARD)
            return arena_printf(k->arena, "%s uses it and %s",
                                p->joint->nodes[p->users.list[u]].name, why_unsaveable(&p->of[id]));
    return arena_printf(k->arena, "it is a gradient and %s", why_unsaveable(&p->of[id]));
}

static void report(ConflictCheck *k, NodeId id) {
    const Graph *g = k->p->joint;
    if (k->n_conflicts++ >= MOST_CONFLICTS)
        return;
    U32Vec path = {0};
    VEC_PUSH(k->arena, path, id);
    for (NodeId n = id; k->stuck[n] != n; n = k->stuck[n])
        VEC_PUSH(k->arena, path, k->stuck[n]);
    NodeId banned = VEC_LAST(path);
    node_diag(g, id, SEVERITY_ERROR, "no-finite-cut",
              "the backward has to compute %s, because %s, but it may not run %s, because %s",
              g->nodes[id].name, why_required(k, id), g->nodes[banned].name,
              ban_reason(k->arena, k->p, banned));
    Buf text = {.arena = k->arena};
    for (uint32_t i = path.count; i-- > 0;) {
        if (i >= MOST_STEPS && i + 1 < path.count)
            buf_puts(&text, i == MOST_STEPS ? "... -> " : "");
        else
            buf_printf(&text, "%s%s", g->nodes[path.items[i]].name, i ? " -> " : "");
    }
    if (path.count > 1)
        node_diag(g, banned, SEVERITY_NOTE, NULL, "the path is %s, and it cannot be cut: %s",
                  buf_text(&text), why_unsaveable(&k->p->of[banned]));
    if (g->nodes[banned].source)
        node_diag(g, banned, SEVERITY_NOTE, NULL, "%s comes from %s", g->nodes[banned].name,
                  source_brief(k->arena, g->nodes[banned].source));
    if (k->p->of[id].demand == DEMAND_POLICY)
        node_diag(g, id, SEVERITY_NOTE, NULL,
                  "return PREFER_RECOMPUTE or MUST_SAVE from the policy for this op, or move it "
                  "out of the checkpointed region");
}

static NodeId find_obstacle(const ConflictCheck *k, NodeId id) {
    const Node *node = &k->p->joint->nodes[id];
    if (k->p->of[id].ban != BAN_NONE)
        return id;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (k->stuck[node->inputs[slot]] != NO_NODE)
            return node->inputs[slot];
    return NO_NODE;
}

// A tuple's demand may come from its getitems, which are reported in its place.
static bool getitem_shares_demand(const Problem *p, NodeId id, const bool *reach) {
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++) {
        NodeId user = p->users.list[u];
        if (p->of[id].form == FORM_TUPLE && reach[user] && demand_is_firm(p->of[user].demand))
            return true;
    }
    return false;
}

Status check_cut_exists(Arena *arena, Problem *p) {
    const Graph *g = p->joint;
    ConflictCheck k = {.p = p, .arena = arena, .stuck = node_table(arena, g->count)};
    const bool *reach = nodes_in_reach(arena, p, BAN_NONE);
    for (NodeId n = 0; n + 1 < g->count; n++) {
        Choice *c = &p->of[n];
        if (c->side == SIDE_BACKWARD || (k.stuck[n] = find_obstacle(&k, n)) == NO_NODE)
            continue;
        bool firm = demand_is_firm(c->demand) && reach[n] && !getitem_shares_demand(p, n, reach);
        if (!firm)
            c->demand = DEMAND_NONE;
        bool conflict = firm || (c->needed && !choice_can_save(c));
        if (conflict)
            report(&k, n);
        if (conflict || choice_can_save(c))
            k.stuck[n] = NO_NODE;
    }
    if (k.n_conflicts > MOST_CONFLICTS)
        diag(&g->ctx->diags, SEVERITY_NOTE, (Place){.file = g->module->path}, NULL,
             "and %u more conflicts", k.n_conflicts - MOST_CONFLICTS);
    return k.n_conflicts ? STATUS_FINDING : STATUS_OK;
}
