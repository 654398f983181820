// Finds the accesses still to come that would notice if a result reused an operand's memory.
#include "analysis/reuse/buffers.h"

// How many scatters a part of a tensor is followed through, to see whether anything reads it.
enum { SCATTER_DEPTH = 32 };

typedef struct HazardSearch {
    Buffers *b;
    const Reuse *t;
    NodeId dest;
    SharedBuffer *root;
    int budget;
    Refusal refusal;
} HazardSearch;

static bool may_overlap(const Bounds *bounds, const Layout *a, const Layout *b) {
    return !layout_known(a) || !layout_known(b) || !bounds_disjoint(bounds, a, b);
}

static bool covers(const Bounds *bounds, const Layout *outer, const Layout *inner) {
    return layout_known(outer) && layout_known(inner) && bounds_cover(bounds, outer, inner);
}

static bool refuse(HazardSearch *s, RefusalKind kind, NodeId other, NodeId subject) {
    s->refusal = (Refusal){.kind = kind, .other = other, .subject = subject};
    return false;
}

// Whether a read, of a tensor that lies at `place`, depends on what `part` holds. A scatter reads
// nothing of the part that it replaces, and the rest of its base only for its own readers' sake.
static bool depends_on(HazardSearch *s, const Access *read, const Layout *place, const Layout *part,
                       int depth) {
    Buffers *b = s->b;
    if (--s->budget < 0 || read->whole)
        return true;
    if (!may_overlap(&b->bounds, place, part))
        return false;
    if (read->slot != 0 || !op_is_scatter(b->g->nodes[read->by].op) || !layout_known(place))
        return true;
    Layout target = buffers_target(b, read->by, place);
    if (covers(&b->bounds, &target, part))
        return false;
    StorageId result = b->map.of[read->by];
    const Layout *own = &b->map.layout[read->by];
    if (depth == SCATTER_DEPTH || result == NO_STORAGE || b->of[result].opaque ||
        b->of[result].root != result || !layout_known(own))
        return true;
    Dim shift = dim_sub(b->ctx, place->offset, own->offset);
    Layout moved = layout_shifted(b->ctx, own, shift);
    if (!layout_same(&moved, place) || b->of[result].returned != NO_NODE)
        return true;
    for (uint32_t i = b->of[result].reads.first; i != NO_ACCESS; i = b->accesses.items[i].next) {
        const Access *next = &b->accesses.items[i];
        moved = layout_shifted(b->ctx, &b->map.layout[next->tensor], shift);
        if (depends_on(s, next, &moved, part, depth + 1))
            return true;
    }
    return false;
}

// In a joint, a write-back restores an input only for writes of its own half.
static bool same_half(const Buffers *b, NodeId x, NodeId y) {
    return !b->sides || side_of(b->sides, x) == side_of(b->sides, y);
}

// Whether a tensor is all that its buffer's views can reach, whatever their symbolic bounds are.
static bool is_all_in_reach(const HazardSearch *s, NodeId tensor, const Layout *part) {
    const Buffers *b = s->b;
    StorageId root = s->root->root;
    NodeId owner = b->map.storages[root].owner;
    return layout_known(part) && !b->g->nodes[owner].detail->storage &&
           layout_same(&b->place[tensor], &b->place[owner]) &&
           b->needs[root].by[NEED_ADDRESS] == NO_NODE &&
           b->needs[b->map.of[s->dest]].by[NEED_ADDRESS] == NO_NODE;
}

// The first copy_ from node `from` on that replaces all of `part`, or NULL. Whatever its
// destination's storage held there before no longer matters.
static const Access *find_cover(HazardSearch *s, const Layout *part, NodeId from) {
    Buffers *b = s->b;
    const Access *first = NULL;
    AccessCursor cursor = cursor_begin(&s->root->writes);
    for (const Access *w; s->budget-- > 0 && (w = cursor_next(b, &cursor));)
        if (w->by > from && b->g->nodes[w->by].op->code == OP_COPY_ &&
            (!first || w->by < first->by) && same_half(b, w->by, s->t->node) &&
            (covers(&b->bounds, &b->place[w->tensor], part) || is_all_in_reach(s, w->tensor, part)))
            first = w;
    return first;
}

// An elementwise op may read the tensor that it writes only if all their strides agree, also those
// of dimensions of size 1. `place` does not keep those for a tensor that has moved.
static bool is_very_tensor(const Buffers *b, NodeId tensor, NodeId dest) {
    const Layout *x = &b->place[tensor], *y = &b->place[dest];
    if (!buffers_same_place(b, tensor, dest, y))
        return false;
    bool moved =
        buffer_of(b, dest) != &b->of[b->map.of[dest]] || b->map.of[tensor] != b->map.of[dest];
    for (uint32_t d = 0; tensor != dest && d < x->rank; d++)
        if (x->sizes[d] == 1 && (moved || !dim_same(x->strides[d], y->strides[d])))
            return false;
    return true;
}

static bool own_operand_is_safe(HazardSearch *s, const Access *read, const Layout *part) {
    const Reuse *t = s->t;
    Buffers *b = s->b;
    SlotUse use = !t->slots || read->slot == t->slot ? SLOT_IGNORED : t->slots[read->slot];
    const Layout *place = &b->place[read->tensor], *dest = &b->place[s->dest];
    if (use == SLOT_IGNORED ||
        (use == SLOT_READ && t->elementwise && is_very_tensor(b, read->tensor, s->dest)))
        return true;
    return !may_overlap(&b->bounds, place, use == SLOT_READ ? part : dest) ||
           refuse(s, REFUSE_OWN_OPERAND, read->tensor, s->dest);
}

// Notes a reader that is in the way. Returns whether the search should go on.
static bool note_reader(HazardSearch *s, const Access *read) {
    const SharedBuffer *root = s->root;
    if (read->slot == NO_SLOT) {
        if (root->donated && (root->overwritten || s->t->may_use_donated))
            return true;
        return refuse(s, root->donated ? REFUSE_DONATED : REFUSE_CALLER, read->tensor, s->dest);
    }
    if (read->by == s->b->g->count - 1)
        return refuse(s, REFUSE_OUTPUT, read->tensor, s->dest);
    if (s->refusal.kind == FITS || read->by < s->refusal.other) {
        s->refusal.other = read->by;
        s->refusal.subject = read->tensor;
    }
    s->refusal.kind = REFUSE_READER;
    VEC_PUSH(s->b->arena, s->refusal.readers, read->by);
    return true;
}

// Checks that nothing needs what `part` of the buffer holds once node `from` overwrites it.
static bool check_readers(HazardSearch *s, const Layout *part, NodeId from) {
    Buffers *b = s->b;
    NodeId self = s->t->node;
    const Access *cover = find_cover(s, part, from);
    AccessCursor cursor = cursor_begin(&s->root->reads);
    for (const Access *read; (read = cursor_next(b, &cursor));) {
        if (s->budget-- < 0)
            return s->refusal.kind == FITS ? refuse(s, REFUSE_BUSY, s->dest, s->dest)
                                           : (s->refusal.readers = (U32Vec){0}, false);
        bool restored =
            cover && read->by > cover->by && b->map.of[read->tensor] == b->map.of[cover->tensor];
        if (read->by == self) {
            if (from == 0 && !own_operand_is_safe(s, read, part))
                return false;
        } else if (read->until >= from && !restored &&
                   depends_on(s, read, &b->place[read->tensor], part, 0) && !note_reader(s, read)) {
            return false;
        }
    }
    return true;
}

// A copy_ that puts the result where it would already be.
static bool is_self_copy(const HazardSearch *s, const Access *write) {
    const Buffers *b = s->b;
    const Node *node = &b->g->nodes[write->by];
    NodeId source = node->op->code == OP_COPY_ ? node_copy_source(node) : NO_NODE;
    StorageId own = b->map.of[s->t->result];
    NodeId rewritten = b->map.storages[own].last_write;
    return source != NO_NODE && b->map.of[source] == own &&
           (rewritten == NO_NODE || rewritten < write->by) &&
           buffers_same_place(b, source, write->tensor, &b->place[write->tensor]);
}

static bool result_is_used(HazardSearch *s, const Access *write) {
    Buffers *b = s->b;
    const SharedBuffer *own = &b->of[b->map.of[s->t->result]];
    const AccessList *lists[] = {&own->reads, &own->writes};
    for (int c = 0; c < 2 && own->last_access >= write->by; c++)
        for (uint32_t i = lists[c]->first; i != NO_ACCESS; i = b->accesses.items[i].next) {
            const Access *use = &b->accesses.items[i];
            if (s->budget-- < 0 || (use->until >= write->by &&
                                    (use->whole || may_overlap(&b->bounds, &b->place[use->tensor],
                                                               &b->place[write->tensor]))))
                return true;
        }
    return false;
}

// Checks that no mutating op spoils the result while it is still needed.
static bool check_later_writes(HazardSearch *s) {
    AccessCursor cursor = cursor_begin(&s->root->writes);
    for (const Access *write; (write = cursor_next(s->b, &cursor));) {
        if (s->budget-- < 0)
            return refuse(s, REFUSE_BUSY, s->dest, s->dest);
        if (!is_self_copy(s, write) && result_is_used(s, write))
            return refuse(s, REFUSE_LATER_WRITE, write->by, write->tensor);
    }
    return true;
}

Refusal hazards_find(Buffers *b, const Reuse *t) {
    NodeId dest = b->g->nodes[t->node].inputs[t->slot];
    HazardSearch s = {b, t, dest, buffer_of(b, dest), .budget = ACCESS_BUDGET};
    StorageId own = t->result == NO_NODE ? NO_STORAGE : b->map.of[t->result];
    bool go_on = own == NO_STORAGE || check_later_writes(&s);
    if (go_on && own != NO_STORAGE && b->map.storages[own].first_write != NO_NODE) {
        Layout all = b->needs[own].by[NEED_ADDRESS] == NO_NODE ? b->place[dest] : UNKNOWN_LAYOUT;
        s.budget = ACCESS_BUDGET;
        go_on = check_readers(&s, &all, b->map.storages[own].first_write);
    }
    for (uint32_t i = 0; go_on && i < t->n_writes; i++) {
        s.budget = ACCESS_BUDGET;
        go_on = check_readers(&s, &t->writes[i], 0);
    }
    return s.refusal;
}

bool hazards_write_before(Buffers *b, NodeId tensor, NodeId before) {
    int budget = ACCESS_BUDGET;
    AccessCursor cursor = cursor_begin(&buffer_of(b, tensor)->writes);
    for (const Access *write; (write = cursor_next(b, &cursor));)
        if (write->by < before || budget-- < 0)
            return true;
    return false;
}
