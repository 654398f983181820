// reinplace: lets a write use its operand's memory instead of a copy of it.
//
//     new = index_put(cache, [i], v)            index_put_(cache, [i], v)
//     copy_(cache, new)                   ->
//
// The graph keeps its value semantics: the pass only marks operands, and graph_lower turns the
// marks into mutating ops. To free an operand it may run that operand's other readers first, and it
// drops a clone that exists only to be written.
//
// It leaves alone any op that would copy nothing anyway (an `add` whose result is not written
// back), and the order and the clones of a joint graph, which are the partitioner's business.
#include "analysis/reuse/hoist.h"
#include "analysis/reuse/profit.h"
#include "passes/pass.h"
#include "passes/reinplace/writes.h"
#include "rewrite/builder.h"
#include "rewrite/lowering.h"

typedef struct Planner {
    Arena *arena;
    const Graph *g;
    Buffers b;
    Worth worth;
    Hoister hoister;
    Saved saved;
    bool *feeds_write; // by storage: something would copy it to write it, or does write it
    U32Vec order;
    uint8_t **marks; // by node, then by slot
    bool *dropped;   // by node
    bool changed;
} Planner;

static void run_node(Planner *p, NodeId id, bool may_hoist);

static int64_t bytes_of(const Planner *p, NodeId id) {
    return type_bytes_hint(p->g->ctx, p->g->nodes[id].type);
}

// Running another write of the same tensor first would only hand the copy on to that one.
static bool has_rival(const Planner *p, const Tenant *t, const U32Vec *readers) {
    for (uint32_t i = 0; i < readers->count; i++) {
        const Node *node = &p->g->nodes[readers->items[i]];
        const Site *site = p->b.sites.of[readers->items[i]];
        for (uint32_t k = 0; site && site_copies(node, site) && k < site->writes.count; k++) {
            NodeId other = node->inputs[site->writes.items[k].slot];
            if (p->b.map.of[other] != NO_STORAGE &&
                buffer_of(&p->b, other) == buffer_of(&p->b, host_of(&p->b, t)))
                return true;
        }
    }
    return false;
}

// buffers_fit, after moving the readers that are in the way ahead if that can be done.
static Refusal fit(Planner *p, const Tenant *t, bool may_hoist) {
    Refusal refusal = buffers_fit(&p->b, t);
    if (refusal.kind != REFUSE_READER || !may_hoist || has_rival(p, t, &refusal.readers))
        return refusal;
    U32Vec plan =
        hoist_plan(&p->hoister, t->node, &refusal.readers, bytes_of(p, host_of(&p->b, t)));
    if (!plan.count || !rewrite_allowed(p->g, t->node, "move readers ahead of"))
        return refusal;
    const char *reason =
        arena_printf(p->g->ctx->arena, "it now runs before %s, which overwrites %s",
                     p->g->nodes[t->node].name, p->g->nodes[host_of(&p->b, t)].name);
    for (uint32_t i = 0; i < plan.count; i++) {
        remark(p->g, plan.items[i], VERDICT_MOVED, 0, t->node, reason);
        run_node(p, plan.items[i], false);
    }
    p->changed = true;
    return buffers_fit(&p->b, t);
}

static void set_mark(Planner *p, const Tenant *t, Mark mark) {
    if (!p->marks[t->node])
        p->marks[t->node] = NEW(p->arena, uint8_t, p->g->nodes[t->node].n_inputs);
    p->marks[t->node][t->slot] = mark;
    p->changed = true;
}

static void take(Planner *p, const Tenant *t) {
    const Node *node = &p->g->nodes[t->node];
    const Site *site = p->b.sites.of[t->node];
    NodeId host = host_of(&p->b, t), source = node_copy_source(node);
    int64_t bytes = site_copies(node, site) ? bytes_of(p, host) : 0;
    const char *format = bytes ? "it writes %s itself, not a copy"
                               : "its result goes back into %s, so it is computed there";
    if (!t->n_writes)
        format = "its source already lies in that part of %s";
    else if (source != NO_NODE)
        bytes = site->kind == SITE_COPY || bytes_of(p, source) > bytes
                    ? 0
                    : bytes - bytes_of(p, source);
    buffers_move_in(&p->b, t);
    set_mark(p, t, MARK_IN_PLACE);
    remark(p->g, t->node, VERDICT_IN_PLACE, bytes, host,
           arena_printf(p->g->ctx->arena, format, p->g->nodes[host].name));
}

static void keep(Planner *p, const Tenant *t, const Refusal *refusal) {
    const Site *site = p->b.sites.of[t->node];
    NodeId host = host_of(&p->b, t);
    bool is_call = site->kind == SITE_KERNEL || site->kind == SITE_CUSTOM;
    if (site->kind != SITE_COPY && (is_call || site->results[0] == t->node) &&
        site_copies(&p->g->nodes[t->node], site) && tenant_is_blank(&p->b, t) &&
        rewrite_allowed(p->g, t->node, "allocate for")) {
        set_mark(p, t, MARK_FRESH);
        remark(p->g, t->node, VERDICT_IN_PLACE, bytes_of(p, host), host,
               arena_printf(p->g->ctx->arena,
                            "%s holds nothing yet, so a new allocation takes the place of its copy",
                            p->g->nodes[host].name));
        return;
    }
    // An op that does not copy leaves that to the write-back that follows it.
    bool copies = site_copies(&p->g->nodes[t->node], site);
    refusal_remark(p->g, t->node, copies ? bytes_of(p, host) : 0, refusal);
}

// A kernel or custom op clones first whatever it does not write in place, so each operand is a
// decision of its own.
static void decide_each(Planner *p, NodeId id, uint8_t *slots, bool may_hoist) {
    const Site *site = p->b.sites.of[id];
    for (uint32_t i = 0; i < site->writes.count; i++)
        slots[site->writes.items[i].slot] = SLOT_IGNORED;
    for (uint32_t i = 0; i < site->writes.count; i++) {
        Tenant t = tenant_of_write(&p->b, &p->saved, id, i, slots);
        // Another user of blank memory is better served by an allocation than by a new order.
        Refusal refusal = fit(p, &t, may_hoist && !tenant_is_blank(&p->b, &t));
        if (refusal.kind != FITS) {
            keep(p, &t, &refusal);
        } else if (worth_taking(&p->worth, id, i) && rewrite_allowed(p->g, id, "reinplace")) {
            take(p, &t);
            slots[t.slot] = SLOT_IN_PLACE;
        } else {
            buffers_withdraw(&p->b, &t);
        }
    }
}

// The twin of a foreach op writes all of its list.
static void decide_together(Planner *p, NodeId id, uint8_t *slots) {
    const Site *site = p->b.sites.of[id];
    uint32_t count = site->writes.count, fitted = 0;
    for (uint32_t i = 0; i < count; i++)
        slots[site->writes.items[i].slot] = SLOT_IN_PLACE;
    Tenant *tenants = NEW_RAW(p->arena, Tenant, count);
    bool wanted = true;
    while (wanted && fitted < count) {
        tenants[fitted] = tenant_of_write(&p->b, &p->saved, id, fitted, slots);
        Refusal refusal = buffers_fit(&p->b, &tenants[fitted]);
        if (refusal.kind != FITS)
            keep(p, &tenants[fitted], &refusal);
        wanted = refusal.kind == FITS && worth_taking(&p->worth, id, fitted++);
    }
    wanted = wanted && rewrite_allowed(p->g, id, "reinplace");
    for (uint32_t i = 0; i < fitted; i++)
        if (wanted)
            take(p, &tenants[i]);
        else
            buffers_withdraw(&p->b, &tenants[i]);
}

// A collective's twin needs a contiguous tensor, where the functional form makes itself one.
static NodeId find_scattered_operand(const Planner *p, NodeId id, const Site *site) {
    for (uint32_t i = 0; i < site->writes.count; i++) {
        NodeId host = p->g->nodes[id].inputs[site->writes.items[i].slot];
        if (!layout_known(&p->b.place[host]) || !layout_is_contiguous(p->g->ctx, &p->b.place[host]))
            return host;
    }
    return NO_NODE;
}

// Once one operand is written in place, the others' clones are spelled out, which takes strides.
static bool has_uncopyable_operand(const Planner *p, NodeId id, const Site *site) {
    for (uint32_t i = 0; site->writes.count > 1 && i < site->writes.count; i++) {
        NodeId host = p->g->nodes[id].inputs[site->writes.items[i].slot];
        if (!layout_known(&p->b.place[host]) && !buffers_is_fresh_owner(&p->b, host))
            return true;
    }
    return false;
}

// Why no operand of the site can be written in place, whatever the rest of the graph does; or NULL.
static const char *obstacle(const Planner *p, NodeId id, const Site *site) {
    const Node *node = &p->g->nodes[id];
    if (site->opaque)
        return "its results are used as one tuple";
    if (site->kind == SITE_CUSTOM && !custom_can_be_unwrapped(p->g, node))
        return "it wraps a higher-order op whose arguments graphopt does not know";
    if (site->kind == SITE_TWIN && op_has(node_called_op(node), OP_COLLECTIVE) &&
        find_scattered_operand(p, id, site) != NO_NODE)
        return "an in-place collective needs contiguous tensors";
    if (site->kind != SITE_TWIN && has_uncopyable_operand(p, id, site))
        return "the layout of one of the tensors that it writes is not known well enough";
    return NULL;
}

static void decide_site(Planner *p, NodeId id, bool may_hoist) {
    const Node *node = &p->g->nodes[id];
    const Site *site = p->b.sites.of[id];
    const char *reason = NULL;
    for (uint32_t i = 0; !reason && i < site->writes.count; i++)
        if (!worth_trying(&p->worth, id, i))
            reason = p->worth.for_inductor ? "Inductor does better with it as it is"
                                           : "writing in place would copy as much";
    reason = reason ? reason : obstacle(p, id, site);
    if (reason) {
        NodeId host = node->inputs[site->writes.items[0].slot];
        if (site_copies(node, site))
            remark(p->g, id, VERDICT_COPY_KEPT, bytes_of(p, host), host, reason);
        return;
    }
    uint8_t *slots = NEW(p->arena, uint8_t, node->n_inputs);
    if (site->kind == SITE_TWIN && site->writes.count > 1)
        decide_together(p, id, slots);
    else
        decide_each(p, id, slots, may_hoist);
}

// A clone that is made to be written can go if its source may be overwritten instead.
static void decide_clone(Planner *p, NodeId id) {
    Buffers *b = &p->b;
    NodeId source = p->g->nodes[id].inputs[0];
    // The graph must also be right without the marks that have moved the source.
    if (b->map.of[id] == NO_STORAGE || !p->feeds_write[b->map.of[id]] ||
        b->place[source].offset != b->map.layout[source].offset ||
        b->place[source].strides != b->map.layout[source].strides)
        return;
    Tenant t = {.node = id,
                .result = id,
                .writes = &b->place[source],
                .n_writes = 1,
                .may_use_donated = saved_may_overwrite(&p->saved, &p->b, id, source) &&
                                   b->of[b->map.of[id]].returned == NO_NODE};
    Refusal refusal = buffers_fit(b, &t);
    if (refusal.kind != FITS) {
        refusal_remark(p->g, id, bytes_of(p, id), &refusal);
    } else if (layout_is_injective(b->ctx, &b->place[source]) &&
               rewrite_allowed(p->g, id, "remove clone")) {
        buffers_move_in(b, &t);
        p->dropped[id] = p->changed = true;
        remark(p->g, id, VERDICT_REMOVED, bytes_of(p, id), source,
               arena_printf(b->ctx->arena, "nothing needs %s once the clone is written",
                            p->g->nodes[source].name));
    } else {
        buffers_withdraw(b, &t);
    }
}

static void explain_write_back(const Planner *p, NodeId id) {
    const Node *node = &p->g->nodes[id];
    NodeId into = node->inputs[0], source = node_copy_source(node);
    if (source == NO_NODE)
        return;
    bool gone = p->changed && buffers_same_place(&p->b, source, into, &p->b.place[into]);
    remark(p->g, id, gone ? VERDICT_REMOVED : VERDICT_COPY_KEPT, bytes_of(p, into), source,
           arena_printf(p->g->ctx->arena,
                        gone ? "%s already lies in %s" : "%s is not computed in the memory of %s",
                        p->g->nodes[source].name, p->g->nodes[into].name));
}

static void run_node(Planner *p, NodeId id, bool may_hoist) {
    OpCode code = p->g->nodes[id].op->code;
    bool is_joint = p->g->kind == GRAPH_JOINT;
    if (p->b.sites.of[id])
        decide_site(p, id, may_hoist && !is_joint);
    else if (code == OP_CLONE && !is_joint)
        decide_clone(p, id);
    else if (code == OP_COPY_)
        explain_write_back(p, id);
    else if (code == OP_AUTO_FUNCTIONALIZED && !node_called_op(&p->g->nodes[id])->schema)
        remark(p->g, id, VERDICT_COPY_KEPT, 0, NO_NODE,
               "the graph does not say which arguments the op writes; see --schema");
    buffers_done(&p->b, id);
    VEC_PUSH(p->arena, p->order, id);
}

static bool *find_written_storages(const Buffers *b) {
    bool *written = NEW(b->arena, bool, b->map.count);
    for (StorageId s = 0; s < b->map.count; s++)
        written[s] = b->map.storages[s].first_write != NO_NODE;
    for (NodeId id = 0; id < b->g->count; id++) {
        const Node *node = &b->g->nodes[id];
        const Site *site = b->sites.of[id];
        for (uint32_t i = 0; site && i < site->writes.count; i++) {
            StorageId s = b->map.of[node->inputs[site->writes.items[i].slot]];
            if (s != NO_STORAGE && !written[s])
                written[s] = site_copies(node, site);
        }
    }
    return written;
}

static const Graph *build(const Planner *p) {
    Rewriter r = rewrite_begin(p->arena, p->g);
    for (uint32_t i = 0; i < p->order.count; i++) {
        NodeId id = p->order.items[i];
        const Node *node = &p->g->nodes[id];
        if (p->dropped[id]) {
            r.map[id] = r.map[node->inputs[0]];
            continue;
        }
        NodeId copy = build_copy(&r, id);
        for (uint32_t slot = 0; p->marks[id] && slot < node->n_inputs; slot++)
            if (p->marks[id][slot] != MARK_NONE)
                graph_set_mark(r.to, copy, slot, (Mark)p->marks[id][slot]);
    }
    return r.to;
}

static Status reinplace(const Graph *g, Arena *scratch, const Graph **result) {
    *result = g;
    if (!worth_a_look(g))
        return STATUS_OK;
    Planner p = {.arena = scratch,
                 .g = g,
                 .b = buffers_begin(scratch, g),
                 .saved = saved_begin(g->ctx),
                 .marks = NEW(scratch, uint8_t *, g->count),
                 .dropped = NEW(scratch, bool, g->count)};
    p.worth = worth_begin(&p.b);
    p.hoister = (Hoister){.b = &p.b};
    p.feeds_write = find_written_storages(&p.b);
    for (NodeId id = 0; id < g->count; id++)
        if (!p.b.done[id])
            run_node(&p, id, true);
    if (p.changed)
        *result = build(&p);
    return STATUS_OK;
}

static const OptionSpec options[] = {
    {"overwrite-saved", OPTION_CHOICE, "never|program|always",
     "where a backward may overwrite saved tensors (default: where the program did)"},
    {"for-inductor", OPTION_FLAG, NULL,
     "remove only the copies that Inductor would not fuse away, with ops that it can compile"},
    {0},
};

const Pass pass_reinplace = {
    .name = "reinplace",
    .summary = "write in place instead of into a copy",
    .options = options,
    .rewrite = reinplace,
};
