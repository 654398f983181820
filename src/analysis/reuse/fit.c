// Whether a result can reuse its destination's memory: checks of types, layout and outputs in turn.
#include "analysis/reuse/buffers.h"
#include "shape/replay.h"
#include "support/limits.h"

static Refusal refuse(RefusalKind kind, NodeId other) {
    return (Refusal){.kind = kind, .other = other};
}

bool buffers_is_fresh_owner(const Buffers *b, NodeId tensor) {
    if (b->map.of[tensor] == NO_STORAGE)
        return false;
    const Storage *storage = &b->map.storages[b->map.of[tensor]];
    return storage->kind == STORAGE_FRESH && storage->owner == tensor;
}

static Refusal check_dest(const Buffers *b, const Reuse *t, NodeId dest) {
    const Type *type = b->g->nodes[dest].type;
    if (b->map.of[dest] == NO_STORAGE || !type_is_tensor(type) || type->special ||
        b->map.flipped[dest])
        return refuse(REFUSE_UNKNOWN, dest);
    if (b->of[b->map.of[dest]].opaque)
        return refuse(REFUSE_OPAQUE, dest);
    bool is_write = b->sites.of[t->node] && t->slots;
    if (!layout_known(&b->place[dest]))
        return refuse(is_write && buffers_is_fresh_owner(b, dest) ? FITS : REFUSE_UNKNOWN, dest);
    if (is_write && !bounds_injective(&b->bounds, &b->place[dest]))
        return refuse(REFUSE_SELF_OVERLAP, dest);
    // Overlapping windows are written several times over, which may reach another input too.
    if (is_write && b->g->nodes[t->node].op->code == OP_AS_STRIDED_SCATTER && t->n_writes &&
        b->g->nodes[b->map.storages[buffer_of(b, dest)->root].owner].detail->storage &&
        !bounds_injective(&b->bounds, t->writes))
        return refuse(REFUSE_SELF_OVERLAP, dest);
    return refuse(FITS, NO_NODE);
}

static Refusal check_result(const Buffers *b, const Reuse *t, NodeId dest) {
    const Type *type = b->g->nodes[t->result].type, *dest_type = b->g->nodes[dest].type;
    StorageId own = b->map.of[t->result];
    if (own == NO_STORAGE || !type_is_tensor(type) || type->special ||
        b->map.storages[own].kind != STORAGE_FRESH || b->map.storages[own].owner != t->result)
        return refuse(REFUSE_UNKNOWN, t->result);
    if (b->of[own].opaque)
        return refuse(REFUSE_OPAQUE, t->result);
    if (type->dtype != dest_type->dtype || type->device != dest_type->device ||
        !type_same_sizes(type, dest_type))
        return refuse(REFUSE_LAYOUT, dest);
    if (b->place[dest].width != b->place[t->result].width ||
        b->place[dest].rank != b->place[t->result].rank)
        return refuse(REFUSE_UNKNOWN, t->result);
    return refuse(FITS, NO_NODE);
}

// From rank 4, even a dimension of size 1 takes part in telling channels-last from contiguous.
// A view as another dtype minds the last stride whatever the size, so `exactly` counts them all.
static bool same_strides(const Layout *a, const Layout *b, bool exactly) {
    for (uint32_t i = 0; i < a->rank; i++)
        if (!dim_same(a->strides[i], b->strides[i]) &&
            (a->sizes[i] != 1 || a->rank >= 4 || exactly))
            return false;
    return true;
}

static bool same_order(Context *ctx, const Layout *a, const Layout *b) {
    for (uint32_t i = 0; i < a->rank; i++)
        for (uint32_t j = 0; j < i; j++) {
            if (a->sizes[i] == 1 || a->sizes[j] == 1)
                continue;
            const Dim *x = a->strides, *y = b->strides;
            if (!(dim_le(ctx, x[i], x[j]) && dim_le(ctx, y[i], y[j])) &&
                !(dim_le(ctx, x[j], x[i]) && dim_le(ctx, y[j], y[i])))
                return false;
        }
    return true;
}

// Works out each view of the result again, over its new strides.
static Refusal restride(Buffers *b, const Reuse *t, NodeId dest) {
    StorageId own = b->map.of[t->result];
    const Needs *needs = &b->needs[own];
    if (!t->may_restride)
        return refuse(REFUSE_LAYOUT, dest);
    if (needs->by[NEED_STRIDES] != NO_NODE)
        return refuse(REFUSE_STRIDES, needs->by[NEED_STRIDES]);
    if (needs->by[NEED_ORDER] != NO_NODE &&
        !same_order(b->ctx, &b->place[t->result], &b->place[dest]))
        return refuse(REFUSE_STRIDES, needs->by[NEED_ORDER]);
    for (NodeId id = b->of[own].members; id != NO_NODE; id = b->next_member[id]) {
        const Node *node = &b->g->nodes[id];
        NodeId viewed = node_viewed(b->g, id);
        if (node->op->code == OP_SPLIT || node->op->code == OP_UNBIND)
            b->place[id] = b->place[viewed];
        else if (viewed != NO_NODE)
            b->place[id] = layout_of_view(b->arena, b->g, id, &b->place[viewed]);
        else
            b->place[id] = b->sites.cloned[id] || id == t->result ? b->place[dest] : UNKNOWN_LAYOUT;
        if (!layout_known(&b->place[id]))
            return refuse(REFUSE_STRIDES, id);
    }
    return refuse(FITS, NO_NODE);
}

static bool keeps_alignment(Context *ctx, Dim shift, uint32_t width) {
    enum { ALIGNMENT = 16 };
    return dim_mod(ctx, dim_mul(ctx, shift, width), ALIGNMENT) == 0;
}

// Custom ops on the CPU take any address. Compiled kernels are specialized on it.
static bool minds_alignment(const Buffers *b, NodeId user, NodeId tensor) {
    OpCode code = b->g->nodes[user].op->code;
    return code == OP_TRITON_FUNCTIONAL || code == OP_TRITON_MUTATION ||
           !text_is(b->g->nodes[tensor].type->device, "cpu");
}

static Refusal place_result(Buffers *b, const Reuse *t, NodeId dest) {
    StorageId own = b->map.of[t->result];
    const Needs *needs = &b->needs[own];
    const Layout *from = &b->map.layout[t->result], *to = &b->place[dest];
    if (!layout_known(to))
        return refuse(needs->by[NEED_ADDRESS] == NO_NODE ? FITS : REFUSE_UNKNOWN, dest);
    if (!same_strides(from, to, buffers_minds_unit_strides(b, own)))
        return restride(b, t, dest);
    Dim shift = dim_sub(b->ctx, to->offset, from->offset);
    // A clone that keeps its operand's offset follows the operand wherever that has gone.
    const WriteSite *site = b->sites.of[t->node];
    bool follows = site && site_keeps_storage(site) && (t->slots || t->slot == 0);
    bool offset_moved = !follows && buffer_of(b, dest)->offset_moved;
    if (needs->by[NEED_ADDRESS] != NO_NODE && (shift != 0 || offset_moved))
        return refuse(REFUSE_ADDRESS, needs->by[NEED_ADDRESS]);
    NodeId kernel = needs->by[NEED_ALIGNMENT];
    if (kernel != NO_NODE && !follows && minds_alignment(b, kernel, dest) &&
        (offset_moved || !keeps_alignment(b->ctx, shift, to->width)))
        return refuse(REFUSE_ALIGNMENT, kernel);
    for (NodeId id = b->of[own].members; shift != 0 && id != NO_NODE; id = b->next_member[id])
        b->place[id] = layout_shifted(b->ctx, &b->map.layout[id], shift);
    return refuse(FITS, NO_NODE);
}

// Outputs keep their aliasing, and do not hold on to more memory than they did.
static Refusal check_returned(const Buffers *b, const Reuse *t, NodeId dest) {
    if (b->of[b->map.of[t->result]].returned == NO_NODE)
        return refuse(FITS, NO_NODE);
    const SharedBuffer *root = buffer_of(b, dest);
    const Storage *storage = &b->map.storages[root->root];
    bool ours = root->donated && (root->overwritten || (t->may_use_donated && t->n_writes));
    if (storage->kind != STORAGE_FRESH && !ours)
        return refuse(REFUSE_RETURNED_INPUT, storage->owner);
    if (root->returned != NO_NODE)
        return refuse(REFUSE_RETURNED_TWICE, root->returned);
    const WriteSite *site = b->sites.of[t->node];
    bool copies_all = site && site_keeps_storage(site) && t->slots && root->root == b->map.of[dest];
    if (!copies_all &&
        storage_bytes(&b->map, root->root) > storage_bytes(&b->map, b->map.of[t->result]))
        return refuse(REFUSE_RETURNED_PART, storage->owner);
    return refuse(FITS, NO_NODE);
}

Refusal buffers_fit(Buffers *b, const Reuse *t) {
    NodeId dest = dest_of(b, t);
    Refusal refusal = check_dest(b, t, dest);
    if (refusal.kind == FITS && t->result != NO_NODE)
        refusal = check_result(b, t, dest);
    if (refusal.kind != FITS)
        return refusal;
    if (t->result != NO_NODE) {
        refusal = place_result(b, t, dest);
        if (refusal.kind == FITS)
            refusal = check_returned(b, t, dest);
        b->of[b->map.of[t->result]].root = buffer_of(b, dest)->root;
    }
    if (refusal.kind == FITS)
        refusal = hazards_find(b, t);
    if (refusal.kind != FITS)
        buffers_undo(b, t);
    return refusal;
}
