// What the user has asked for: checkpoint policies, and the nodes that --save and --recompute name.
// A demand lifts the bans that it may, and check_cut_exists reports the ones that it cannot.
#include "passes/partition/rules.h"

#include <fnmatch.h>

// A value that leaves its region is kept, or the next region would replay this one as well.
static void ban_boundaries(Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    NodeId base = p->of[id].base;
    if (p->of[base].form != FORM_TENSOR || p->of[base].side != SIDE_FORWARD)
        return;
    bool used_inside = false;
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++) {
        const Node *user = &p->joint->nodes[p->users.list[u]];
        if (!policy_recomputes(user))
            continue;
        used_inside = true;
        if (node->detail->region && user->detail->region > node->detail->region)
            ban_node(p, base, BAN_BOUNDARY, p->users.list[u]);
    }
    if ((node->flags & NODE_BACKWARD_HOOK) && !used_inside)
        ban_node(p, base, BAN_BOUNDARY, NO_NODE);
}

static void apply_policy(Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    Choice *c = &p->of[id];
    if (c->side == SIDE_BACKWARD || c->form == FORM_SCALAR || c->form == FORM_OBJECT)
        return;
    if (policy_must_save(node->policy) && c->side == SIDE_FORWARD && c->base == id &&
        c->form != FORM_NOTHING && node->op->code != OP_GETITEM)
        ban_node(p, id, BAN_POLICY, NO_NODE);
    if (policy_recomputes(node)) {
        c->demand = node->policy == POLICY_MUST_RECOMPUTE ? DEMAND_POLICY : DEMAND_PREFER;
        ban_boundaries(p, id);
    }
}

static bool module_matches(const char *pattern, const char *below, Str module) {
    return module && (fnmatch(pattern, module, 0) == 0 || fnmatch(below, module, 0) == 0);
}

static bool op_matches(const char *pattern, const Op *op) {
    return fnmatch(pattern, op->name, 0) == 0 || fnmatch(pattern, op->packet, 0) == 0 ||
           fnmatch(pattern, op->brief, 0) == 0;
}

static void force(Problem *p, NodeId id, bool save, Demand demand) {
    Choice *c = &p->of[id];
    if (!save) {
        // This option outranks a policy and an earlier option.
        if (c->ban == BAN_POLICY || c->ban == BAN_BOUNDARY || c->ban == BAN_OPTION)
            c->ban = BAN_NONE;
        c->demand = demand;
    } else if (c->form != FORM_NOTHING) {
        c->demand = DEMAND_NONE;
        ban_node(p, id, BAN_OPTION, NO_NODE);
    }
}

static Status force_node(Problem *p, const char *option, const char *name, bool save) {
    const Graph *g = p->joint;
    NodeId id = graph_find(g, name);
    if (id == NO_NODE || id == g->count - 1)
        return diag_bad_input(&g->ctx->diags, (Place){.file = g->module->path}, "no-such-node",
                              "--%s=%s: the joint graph has no such node once dead and repeated "
                              "code is gone; an op is written op:%s, a module module:%s",
                              option, name, name, name);
    if (p->of[id].side == SIDE_BACKWARD) {
        node_diag(g, id, SEVERITY_ERROR, "not-a-forward-value",
                  "--%s=%s: only the backward can compute %s, because %s", option, name, name,
                  side_reason(g->ctx->arena, &p->sides, id));
        return STATUS_BAD_INPUT;
    }
    force(p, p->of[id].base, save, DEMAND_OPTION);
    if (!save && p->of[id].base != id)
        p->of[id].demand = DEMAND_OPTION;
    return STATUS_OK;
}

// A whole op or module gives way where recomputing would be wrong.
static void force_group(Problem *p, const char *option, const char *selector, bool save) {
    const Graph *g = p->joint;
    const char *pattern = strchr(selector, ':') + 1;
    const char *below = arena_printf(g->ctx->arena, "%s.*", pattern);
    bool by_op = text_starts(selector, "op:"), found = false;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (p->of[n].side != SIDE_FORWARD ||
            !(by_op ? op_matches(pattern, node->op) : module_matches(pattern, below, node->module)))
            continue;
        found = true;
        if (p->of[n].base == n && p->of[n].form != FORM_SCALAR)
            force(p, n, save, DEMAND_GROUP);
    }
    if (!found)
        diag(&g->ctx->diags, SEVERITY_WARNING, (Place){.file = g->module->path}, "nothing-selected",
             "--%s=%s matches no node of the forward", option, selector);
}

static Status apply_option(Arena *arena, Problem *p, const char *option, const char *list) {
    bool save = text_is(option, "save");
    Status status = STATUS_OK;
    while (*list && status == STATUS_OK) {
        size_t length = strcspn(list, ",");
        const char *selector = arena_strndup(arena, list, length);
        list += length + (list[length] == ',');
        if (text_starts(selector, "op:") || text_starts(selector, "module:"))
            force_group(p, option, selector, save);
        else if (length)
            status = force_node(p, option, selector, save);
    }
    return status;
}

static bool demand_lifts(Demand demand, Ban ban) {
    return ban <= BAN_LAST_LIFTABLE && (ban != BAN_DATA_DEPENDENT || demand_is_firm(demand));
}

// These bans only make a checkpoint cheaper or keep it exact, so its policy yields to them.
static bool policy_yields(Ban ban) {
    return ban == BAN_BOUNDARY || ban == BAN_GENERATOR || ban == BAN_RETURNED;
}

// A tuple cannot be saved, so the backward runs it for any user that the backward must run.
static void lift_bans(Problem *p) {
    const Graph *g = p->joint;
    for (NodeId n = g->count - 1; n-- > 0;) {
        Choice *c = &p->of[n];
        if (c->side == SIDE_BACKWARD)
            continue;
        if (c->needed && c->form < FORM_VIEW && c->ban != BAN_NONE && c->ban <= BAN_OPAQUE)
            c->ban = BAN_NONE;
        if (c->demand == DEMAND_NONE)
            continue;
        if (demand_lifts(c->demand, c->ban))
            c->ban = BAN_NONE;
        else if (c->demand == DEMAND_POLICY && policy_yields(c->ban))
            c->demand = DEMAND_NONE;
        for (uint32_t slot = 0; c->ban == BAN_NONE && slot < g->nodes[n].n_inputs; slot++) {
            Choice *operand = &p->of[g->nodes[n].inputs[slot]];
            if (operand->form == FORM_TUPLE && operand->demand < c->demand)
                operand->demand = c->demand;
        }
    }
}

Status apply_demands(Arena *arena, Problem *p) {
    for (NodeId n = p->joint->n_inputs; n + 1 < p->joint->count; n++)
        if (p->joint->nodes[n].policy != POLICY_NONE)
            apply_policy(p, n);
    const Options *options = &p->joint->ctx->options;
    for (uint32_t i = 0; i < options->settings.count; i++) { // in order, so that the last wins
        Setting *setting = &options->settings.items[i];
        if (!text_is(setting->name, "save") && !text_is(setting->name, "recompute"))
            continue;
        Status status = apply_option(arena, p, setting->name, option_read(setting));
        if (status != STATUS_OK)
            return status;
    }
    lift_bans(p);
    return STATUS_OK;
}
