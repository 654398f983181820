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

typedef struct Reinplacer {
    Arena *arena;
    const Graph *g;
    Buffers b;
    Profit profit;
    Hoister hoister;
    SavedPolicy saved;
    bool *feeds_write; // by storage: something would copy it to write it, or does write it
    U32Vec order;
    uint8_t **marks; // by node, then by slot
    bool *dropped;   // by node
    bool changed;
} Reinplacer;

static void run_node(Reinplacer *p, NodeId id, bool may_hoist);

static int64_t bytes_of(const Reinplacer *p, NodeId id) {
    return type_bytes_hint(p->g->ctx, p->g->nodes[id].type);
}

// Running another write of the same tensor first would only hand the copy on to that one.
static bool has_other_writer(const Reinplacer *p, const Reuse *t, const U32Vec *readers) {
    for (uint32_t i = 0; i < readers->count; i++) {
        const Node *node = &p->g->nodes[readers->items[i]];
        const WriteSite *site = p->b.sites.of[readers->items[i]];
        for (uint32_t k = 0; site && site_copies(node, site) && k < site->writes.count; k++) {
            NodeId other = node->inputs[site->writes.items[k].slot];
            if (p->b.map.of[other] != NO_STORAGE &&
                buffer_of(&p->b, other) == buffer_of(&p->b, dest_of(&p->b, t)))
                return true;
        }
    }
    return false;
}

// buffers_fit, after moving the readers that are in the way ahead if that can be done.
static Refusal fit(Reinplacer *p, const Reuse *t, bool may_hoist) {
    Refusal refusal = buffers_fit(&p->b, t);
    if (refusal.kind != REFUSE_READER || !may_hoist || has_other_writer(p, t, &refusal.readers))
        return refusal;
    U32Vec plan =
        hoist_plan(&p->hoister, t->node, &refusal.readers, bytes_of(p, dest_of(&p->b, t)));
    if (!plan.count || !rewrite_allowed(p->g, t->node, "move readers ahead of"))
        return refusal;
    const char *reason =
        arena_printf(p->g->ctx->arena, "it now runs before %s, which overwrites %s",
                     p->g->nodes[t->node].name, p->g->nodes[dest_of(&p->b, t)].name);
    for (uint32_t i = 0; i < plan.count; i++) {
        remark(p->g, plan.items[i], VERDICT_MOVED, 0, t->node, reason);
        run_node(p, plan.items[i], false);
    }
    p->changed = true;
    return buffers_fit(&p->b, t);
}

static void set_mark(Reinplacer *p, const Reuse *t, Mark mark) {
    if (!p->marks[t->node])
        p->marks[t->node] = NEW(p->arena, uint8_t, p->g->nodes[t->node].n_inputs);
    p->marks[t->node][t->slot] = mark;
    p->changed = true;
}

static void take(Reinplacer *p, const Reuse *t) {
    const Node *node = &p->g->nodes[t->node];
    const WriteSite *site = p->b.sites.of[t->node];
    NodeId dest = dest_of(&p->b, t), source = node_copy_source(node);
    int64_t bytes = site_copies(node, site) ? bytes_of(p, dest) : 0;
    const char *format = bytes ? "it writes %s itself, not a copy"
                               : "its result goes back into %s, so it is computed there";
    if (!t->n_writes)
        format = "its source already lies in that part of %s";
    else if (source != NO_NODE)
        bytes = site->kind == SITE_COPY || bytes_of(p, source) > bytes
                    ? 0
                    : bytes - bytes_of(p, source);
    buffers_merge(&p->b, t);
    set_mark(p, t, MARK_IN_PLACE);
    remark(p->g, t->node, VERDICT_IN_PLACE, bytes, dest,
           arena_printf(p->g->ctx->arena, format, p->g->nodes[dest].name));
}

static void keep(Reinplacer *p, const Reuse *t, const Refusal *refusal) {
    const WriteSite *site = p->b.sites.of[t->node];
    NodeId dest = dest_of(&p->b, t);
    bool is_call = site->kind == SITE_KERNEL || site->kind == SITE_CUSTOM;
    if (site->kind != SITE_COPY && (is_call || site->results[0] == t->node) &&
        site_copies(&p->g->nodes[t->node], site) && dest_is_uninitialized(&p->b, t) &&
        rewrite_allowed(p->g, t->node, "allocate for")) {
        set_mark(p, t, MARK_FRESH);
        remark(p->g, t->node, VERDICT_IN_PLACE, bytes_of(p, dest), dest,
               arena_printf(p->g->ctx->arena,
                            "%s holds nothing yet, so a new allocation takes the place of its copy",
                            p->g->nodes[dest].name));
        return;
    }
    // An op that does not copy leaves that to the write-back that follows it.
    bool copies = site_copies(&p->g->nodes[t->node], site);
    refusal_remark(p->g, t->node, copies ? bytes_of(p, dest) : 0, refusal);
}

// A kernel or custom op clones first whatever it does not write in place, so each operand is a
// decision of its own.
static void decide_each(Reinplacer *p, NodeId id, uint8_t *slots, bool may_hoist) {
    const WriteSite *site = p->b.sites.of[id];
    for (uint32_t i = 0; i < site->writes.count; i++)
        slots[site->writes.items[i].slot] = SLOT_IGNORED;
    for (uint32_t i = 0; i < site->writes.count; i++) {
        Reuse t = reuse_of_write(&p->b, &p->saved, id, i, slots);
        // Another user of uninitialized memory is better served by an allocation than by a new
        // order.
        Refusal refusal = fit(p, &t, may_hoist && !dest_is_uninitialized(&p->b, &t));
        if (refusal.kind != FITS) {
            keep(p, &t, &refusal);
        } else if (profit_confirmed(&p->profit, id, i) && rewrite_allowed(p->g, id, "reinplace")) {
            take(p, &t);
            slots[t.slot] = SLOT_IN_PLACE;
        } else {
            buffers_undo(&p->b, &t);
        }
    }
}

// The twin of a foreach op writes all of its list.
static void decide_together(Reinplacer *p, NodeId id, uint8_t *slots) {
    const WriteSite *site = p->b.sites.of[id];
    uint32_t count = site->writes.count, fitted = 0;
    for (uint32_t i = 0; i < count; i++)
        slots[site->writes.items[i].slot] = SLOT_IN_PLACE;
    Reuse *reuses = NEW_RAW(p->arena, Reuse, count);
    bool wanted = true;
    while (wanted && fitted < count) {
        reuses[fitted] = reuse_of_write(&p->b, &p->saved, id, fitted, slots);
        Refusal refusal = buffers_fit(&p->b, &reuses[fitted]);
        if (refusal.kind != FITS)
            keep(p, &reuses[fitted], &refusal);
        wanted = refusal.kind == FITS && profit_confirmed(&p->profit, id, fitted++);
    }
    wanted = wanted && rewrite_allowed(p->g, id, "reinplace");
    for (uint32_t i = 0; i < fitted; i++)
        if (wanted)
            take(p, &reuses[i]);
        else
            buffers_undo(&p->b, &reuses[i]);
}

// A collective's twin needs a contiguous tensor, where the functional form makes itself one.
static NodeId find_scattered_operand(const Reinplacer *p, NodeId id, const WriteSite *site) {
    for (uint32_t i = 0; i < site->writes.count; i++) {
        NodeId dest = p->g->nodes[id].inputs[site->writes.items[i].slot];
        if (!layout_known(&p->b.place[dest]) || !layout_is_contiguous(p->g->ctx, &p->b.place[dest]))
            return dest;
    }
    return NO_NODE;
}

// Once one operand is written in place, the others' clones are spelled out, which takes strides.
static bool has_uncopyable_operand(const Reinplacer *p, NodeId id, const WriteSite *site) {
    for (uint32_t i = 0; site->writes.count > 1 && i < site->writes.count; i++) {
        NodeId dest = p->g->nodes[id].inputs[site->writes.items[i].slot];
        if (!layout_known(&p->b.place[dest]) && !buffers_is_fresh_owner(&p->b, dest))
            return true;
    }
    return false;
}

// Why no operand of the site can be written in place, whatever the rest of the graph does; or NULL.
static const char *obstacle(const Reinplacer *p, NodeId id, const WriteSite *site) {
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

static void decide_site(Reinplacer *p, NodeId id, bool may_hoist) {
    const Node *node = &p->g->nodes[id];
    const WriteSite *site = p->b.sites.of[id];
    const char *reason = NULL;
    for (uint32_t i = 0; !reason && i < site->writes.count; i++)
        if (!profit_possible(&p->profit, id, i))
            reason = p->profit.for_inductor ? "Inductor does better with it as it is"
                                            : "writing in place would copy as much";
    reason = reason ? reason : obstacle(p, id, site);
    if (reason) {
        NodeId dest = node->inputs[site->writes.items[0].slot];
        if (site_copies(node, site))
            remark(p->g, id, VERDICT_COPY_KEPT, bytes_of(p, dest), dest, reason);
        return;
    }
    uint8_t *slots = NEW(p->arena, uint8_t, node->n_inputs);
    if (site->kind == SITE_TWIN && site->writes.count > 1)
        decide_together(p, id, slots);
    else
        decide_each(p, id, slots, may_hoist);
}

// A clone that is made to be written can go if its source may be overwritten instead.
static void decide_clone(Reinplacer *p, NodeId id) {
    Buffers *b = &p->b;
    NodeId source = p->g->nodes[id].inputs[0];
    // The graph must also be right without the marks that have moved the source.
    if (b->map.of[id] == NO_STORAGE || !p->feeds_write[b->map.of[id]] ||
        b->place[source].offset != b->map.layout[source].offset ||
        b->place[source].strides != b->map.layout[source].strides)
        return;
    Reuse t = {.node = id,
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
        buffers_merge(b, &t);
        p->dropped[id] = p->changed = true;
        remark(p->g, id, VERDICT_REMOVED, bytes_of(p, id), source,
               arena_printf(b->ctx->arena, "nothing needs %s once the clone is written",
                            p->g->nodes[source].name));
    } else {
        buffers_undo(b, &t);
    }
}

static void explain_write_back(const Reinplacer *p, NodeId id) {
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

static void run_node(Reinplacer *p, NodeId id, bool may_hoist) {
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
        const WriteSite *site = b->sites.of[id];
        for (uint32_t i = 0; site && i < site->writes.count; i++) {
            StorageId s = b->map.of[node->inputs[site->writes.items[i].slot]];
            if (s != NO_STORAGE && !written[s])
                written[s] = site_copies(node, site);
        }
    }
    return written;
}

static const Graph *build(const Reinplacer *p) {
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
    if (!graph_has_copies(g))
        return STATUS_OK;
    Reinplacer p = {.arena = scratch,
                    .g = g,
                    .b = buffers_begin(scratch, g),
                    .saved = saved_begin(g->ctx),
                    .marks = NEW(scratch, uint8_t *, g->count),
                    .dropped = NEW(scratch, bool, g->count)};
    p.profit = profit_begin(&p.b);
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
