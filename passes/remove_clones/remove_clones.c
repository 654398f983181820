// remove-clones: takes out clones, and other ops that only hand on an operand's values.
//
//     a = clone(x)
//     b = view(a, [same sizes])      ->      y = mm(x, w)
//     y = mm(b, w)
//
// It leaves a copy that changes strides, one that a write to either side would tell from its
// source, one whose offset a user depends on, and one that keeps outputs and inputs apart. Also one
// whose removal would make a write, or the backward, copy or hold more: see keep.c.
#include "passes/pass.h"
#include "passes/remove_clones/keep.h"
#include "passes/remove_clones/noops.h"
#include "rewrite/builder.h"

typedef struct Remover {
    Buffers b;
    KeepAnalysis keep;
    bool *is_output;      // by node
    bool *only_allocates; // by node: a clone that only has to allocate
    bool all_views;
} Remover;

// A clone that has to stay still need not copy memory that nothing has written by then.
static bool allocate_instead(Remover *r, NodeId id) {
    const Buffers *b = &r->b;
    const Node *node = &b->g->nodes[id];
    StorageId from = b->map.of[node->inputs[0]];
    if (!op_is(node->op, "aten.clone.default") || from == NO_STORAGE)
        return false;
    const Storage *storage = &b->map.storages[from];
    if (storage->uncertain || storage->first_write < id ||
        !op_has(b->g->nodes[storage->owner].op, OP_UNINITIALIZED) ||
        !rewrite_allowed(b->g, id, "allocate for"))
        return false;
    remark(b->g, id, VERDICT_REMOVED, type_bytes_hint(b->ctx, node->type), node->inputs[0],
           "its source holds nothing yet, so it only allocates");
    return r->only_allocates[id] = true;
}

static bool remove_copy(Remover *r, NodeId id, uint32_t slot) {
    Buffers *b = &r->b;
    const Graph *g = b->g;
    const Node *node = &g->nodes[id];
    NodeId source = node->inputs[slot], other;
    const Type *from = g->nodes[source].type;
    bool is_copy = node->op->code == OP_CLONE || node->op->code == OP_COPY;
    if (!is_copy && (from->dtype != node->type->dtype || from->device != node->type->device))
        return false;
    int64_t bytes = type_bytes_hint(g->ctx, node->type);
    Reuse t = {.node = id, .slot = slot, .result = id};
    Refusal refusal = buffers_fit(b, &t);
    if (refusal.kind != FITS && allocate_instead(r, id))
        return false;
    if (refusal.kind != FITS) {
        refusal_remark(g, id, bytes, &refusal);
        return false;
    }
    const char *reason = keep_reason(&r->keep, id, source, &other);
    if (reason) {
        const char *name = other == g->count - 1 ? "the caller" : g->nodes[other].name;
        remark(g, id, VERDICT_COPY_KEPT, bytes, other,
               arena_printf(g->ctx->arena, reason, name, g->nodes[source].name));
    }
    if (reason || !rewrite_allowed(g, id, "remove copy")) {
        buffers_undo(b, &t);
        return false;
    }
    buffers_merge(b, &t);
    remark(g, id, VERDICT_REMOVED, bytes, source,
           arena_printf(g->ctx->arena, "its users can read %s itself", g->nodes[source].name));
    return true;
}

static bool changes_a_stride_that_matters(const Buffers *b, NodeId id) {
    const Layout *own = &b->map.layout[id], *base = &b->map.layout[b->g->nodes[id].inputs[0]];
    bool changes = false;
    for (uint32_t d = 0; d < own->rank && d < base->rank; d++)
        changes |= own->strides[d] != base->strides[d];
    return changes && buffers_minds_unit_strides(b, b->map.of[id]);
}

// A returned view stays an object of its own, and one that is reshaped in place must.
static bool remove_view(const Remover *r, NodeId id) {
    const Buffers *b = &r->b;
    const Node *node = &b->g->nodes[id];
    if (r->is_output[id] || b->map.of[id] == NO_STORAGE || b->of[b->map.of[id]].opaque ||
        changes_a_stride_that_matters(b, id) || (b->sides && policy_must_save(node->policy)) ||
        !rewrite_allowed(b->g, id, "remove view"))
        return false;
    remark(b->g, id, VERDICT_REMOVED, 0, node->inputs[0], "it is a view that changes nothing");
    return true;
}

// A transfer to the device that a tensor is on returns that tensor in eager PyTorch, and may copy
// it once compiled. It can go where nothing could tell the two apart.
static bool remove_transfer(const Remover *r, NodeId id) {
    const StorageMap *map = &r->b.map;
    const Graph *g = map->graph;
    NodeId source = g->nodes[id].inputs[0];
    const Type *type = g->nodes[id].type;
    if (map->of[id] == NO_STORAGE || map->of[source] == NO_STORAGE || !type->device ||
        type->special || !type_same_layout(type, g->nodes[source].type))
        return false;
    const Storage *own = &map->storages[map->of[id]], *from = &map->storages[map->of[source]];
    if (own->returned || own->first_write != NO_NODE || from->first_write != NO_NODE ||
        !rewrite_allowed(g, id, "remove transfer"))
        return false;
    remark(g, id, VERDICT_REMOVED, 0, source, "the tensor is on that device already");
    return true;
}

// The operand that stands in for the node, or NO_NODE if the node stays.
static NodeId decide(Remover *r, NodeId id) {
    const Buffers *b = &r->b;
    const Node *node = &b->g->nodes[id];
    if (node->detail->n_binds || node->tag == TAG_MUST_BE_FORWARD ||
        node->tag == TAG_MUST_BE_BACKWARD)
        return NO_NODE;
    if (noop_is_same_view(&b->map, id, r->all_views))
        return remove_view(r, id) ? node->inputs[0] : NO_NODE;
    if (node->n_inputs == 1 && op_is(node->op, "prims.device_put.default"))
        return remove_transfer(r, id) ? node->inputs[0] : NO_NODE;
    uint32_t slot = noop_copied_slot(b->arena, &b->map, id);
    return slot != NO_SLOT && remove_copy(r, id, slot) ? node->inputs[slot] : NO_NODE;
}

static Status remove_clones(const Graph *g, Arena *scratch, const Graph **result) {
    Remover r = {.b = buffers_begin(scratch, g),
                 .is_output = NEW(scratch, bool, g->count),
                 .only_allocates = NEW(scratch, bool, g->count),
                 .all_views = !for_inductor(g)};
    r.keep = keep_begin(&r.b);
    for (uint32_t slot = 0; slot < graph_output(g)->n_inputs; slot++)
        r.is_output[graph_output(g)->inputs[slot]] = true;
    NodeId *stand_in = NEW_RAW(scratch, NodeId, g->count);
    bool changed = false;
    for (NodeId id = 0; id < g->count; id++) {
        stand_in[id] = decide(&r, id);
        changed |= stand_in[id] != NO_NODE || r.only_allocates[id];
        buffers_done(&r.b, id);
    }
    *result = g;
    if (!changed)
        return STATUS_OK;
    Rewriter rewriter = rewrite_begin(scratch, g);
    for (NodeId id = 0; id < g->count; id++) {
        if (stand_in[id] != NO_NODE) {
            rewriter.map[id] = rewriter.map[stand_in[id]];
            continue;
        }
        NodeId copy = build_copy(&rewriter, id);
        if (r.only_allocates[id])
            rewriter.to->nodes[copy].op = op_get(g->ctx, "aten.empty_like.default");
    }
    *result = build_finish(scratch, &rewriter);
    return STATUS_OK;
}

const Pass pass_remove_clones = {
    .name = "remove-clones",
    .summary = "remove clones and other ops that change nothing",
    .rewrite = remove_clones,
};
