// repair-invalid: a forward output that the backward writes is returned as it was before the write.
//
//     y = sin(x)                        y = sin(x)
//     z = add(y, tangent)   # add_  =>  z = add(y, tangent)
//     return z, z                       return y, z
//
// A functional write already works on a copy, so none is added for it. It leaves alone an output
// with any other cause, which stays an error.
#include "passes/invalid/findings.h"
#include "passes/invalid/invalid.h"
#include "passes/narrow_writes/narrow.h"
#include "rewrite/builder.h"
#include "support/hash.h"

enum { MOST_VIEWS_UNDONE = 16 };

typedef struct Repairer {
    Findings *f;
    Rewriter r;
    bool *wanted;    // by old node: an output goes back through it
    NodeId *earlier; // by such a node: what it would be without the backward's writes
    NodeId *copies;  // by old node: the clone that protects it from a real write
    Map views;       // the new graph's views, by view_key
} Repairer;

static uint64_t view_key(const Node *view, NodeId base) {
    return hash_mix(hash_mix(hash_mix(1, view->op->index), view->call->index), base);
}

// Views that show all of their base's elements.
static bool rearranges(const Op *op) {
    return op->code == OP_ALIAS || op->code == OP_VIEW || op->code == OP_PERMUTE ||
           op->code == OP_TRANSPOSE || op->code == OP_T || op->code == OP_SQUEEZE ||
           op->code == OP_UNSQUEEZE;
}

// A node of the new graph that already is `view` of `base`, or NO_NODE.
static NodeId existing_view(const Repairer *p, const Node *view, NodeId base) {
    const Node *nodes = p->r.to->nodes;
    NodeId at = base;
    for (int undone = 0; rearranges(view->op) && undone < MOST_VIEWS_UNDONE; undone++) {
        if (type_same_layout(nodes[at].type, view->type))
            return at;
        if (!rearranges(nodes[at].op))
            break;
        at = nodes[at].inputs[0];
    }
    NodeId twin = map_get(&p->views, view_key(view, base));
    bool same = twin != MAP_NONE && view->n_inputs == 1 && nodes[twin].op == view->op &&
                nodes[twin].call == view->call && nodes[twin].inputs[0] == base;
    return same ? twin : NO_NODE;
}

static void index_view(Repairer *p, NodeId made) {
    const Node *node = &p->r.to->nodes[made];
    if (node->n_inputs != 1 || !(op_has(node->op, OP_IS_VIEW) || node->op->code == OP_GETITEM))
        return;
    uint32_t *slot = map_slot(p->f->arena, &p->views, view_key(node, node->inputs[0]));
    if (*slot == MAP_NONE)
        *slot = made;
}

static Str name_after(const Repairer *p, NodeId id, const char *suffix) {
    const Graph *g = p->r.from;
    return fresh_name(g->ctx, arena_printf(p->f->arena, "%s_%s", g->nodes[id].name, suffix));
}

static NodeId put_in_forward(Repairer *p, NodeId made) {
    Node *node = &p->r.to->nodes[made];
    node->tag = node->tag == TAG_NONE ? TAG_NONE : TAG_FORWARD;
    return made;
}

static NodeId replay_view(Repairer *p, NodeId id, NodeId base) {
    Graph *to = p->r.to;
    NodeId made = build_view(&p->r, id, base, p->r.from->nodes[id].name);
    NodeId existing = existing_view(p, &to->nodes[made], base);
    if (existing != NO_NODE) {
        to->count--; // it was added only to learn its strides
        return existing;
    }
    to->nodes[made].name = name_after(p, id, "before");
    index_view(p, made);
    return put_in_forward(p, made);
}

// Whether the backward really overwrites memory that the forward would hand out. An input is the
// caller's, who is meant to see the write.
static bool needs_copy(const Findings *f, const History *history) {
    const StorageMap *map = &f->sides.storage;
    return history->mutation != NO_NODE && map->of[history->mutation] == map->of[history->root] &&
           map->storages[map->of[history->root]].kind == STORAGE_FRESH;
}

static NodeId protect(Repairer *p, NodeId id) {
    if (p->copies[id] == NO_NODE) {
        NewNode clone = {"aten.clone.default", LIST_OF(NODE_VALUE(p->r.map[id])),
                         .type = p->r.from->nodes[id].type, name_after(p, id, "kept"),
                         .helper = true};
        p->copies[id] = put_in_forward(p, build_call(&p->r, id, clone));
    }
    return p->copies[id];
}

// Runs before node `id` is copied, so that a clone comes ahead of the write.
static void go_back(Repairer *p, NodeId id) {
    const History *history = &p->f->histories[id];
    NodeId value =
        history->from == history->root ? p->r.map[history->from] : p->earlier[history->from];
    if (history->step == DERIVED_BY_VIEW)
        value = replay_view(p, id, value);
    else if (history->mutation == id && needs_copy(p->f, history))
        value = protect(p, history->root);
    p->earlier[id] = value;
}

static const Graph *rebuild(Findings *f) {
    const Graph *g = f->graph;
    Repairer p = {f, rewrite_begin(f->arena, g), NEW(f->arena, bool, g->count),
                  node_table(f->arena, g->count), node_table(f->arena, g->count)};
    for (uint32_t i = 0; i < f->list.count; i++)
        for (NodeId n = f->list.items[i].node; f->histories[n].step != NOT_DERIVED && !p.wanted[n];
             n = f->histories[n].from)
            p.wanted[n] = true;
    for (NodeId n = 0; n + 1 < g->count; n++) {
        if (p.wanted[n])
            go_back(&p, n);
        index_view(&p, rewrite_copy(&p.r, n));
    }
    const Node *output = graph_output(g);
    NodeId *returned = NEW_RAW(f->arena, NodeId, output->n_inputs);
    for (uint32_t slot = 0; slot < output->n_inputs; slot++)
        returned[slot] = p.r.map[output->inputs[slot]];
    for (uint32_t i = 0; i < f->list.count; i++) {
        const Finding *finding = &f->list.items[i];
        NodeId value = returned[finding->slot] = p.earlier[finding->node];
        report_repair(f, finding, p.r.to->nodes[value].name,
                      needs_copy(f, &f->histories[finding->node]));
    }
    p.r.map[g->count - 1] = graph_add_like(p.r.to, output, returned);
    return build_finish(f->arena, &p.r);
}

// Reports the findings that are errors, or all of them, and returns whether there were any.
static bool report_errors(Findings *f, bool all) {
    bool *remarked = NEW(f->arena, bool, f->graph->count), any = false;
    for (uint32_t i = 0; i < f->list.count; i++) {
        if (f->list.items[i].repairable && !all)
            continue;
        report_invalid(f, &f->list.items[i], remarked);
        any = true;
    }
    return any;
}

Status invalid_repair_for_partition(const Graph *g, Arena *scratch, const Graph **result) {
    Status status = narrow_stated_writes(g, scratch, result);
    g = *result;
    if (status != STATUS_OK || g->kind != GRAPH_JOINT || !may_be_invalid(scratch, g))
        return status;
    Findings findings = find_invalid(scratch, g);
    if (report_errors(&findings, false))
        return STATUS_FINDING;
    if (findings.list.count == 0)
        return STATUS_OK;
    *result = rebuild(&findings);
    buf_printf(&g->module->summary, "invalid outputs repaired: %u\n", findings.list.count);
    Findings left = find_invalid(scratch, *result);
    return report_errors(&left, true) ? STATUS_FINDING : STATUS_OK;
}

const Pass pass_repair_invalid = {
    .name = "repair-invalid",
    .summary = "return a forward output as it was before the backward wrote it",
    .options = narrow_options,
    .correct = invalid_repair_for_partition,
};
