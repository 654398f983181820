// Of two library calls that could run in either order, the one that frees memory goes first.
//
//     dx = mm(g, w)                   dw = mm(g.t(), x)     # the last use of x
//     dw = mm(g.t(), x)        =>     dx = mm(g, w)         # x and dx are never alive together
//
// Neither moves past a write, a draw or a collective, or by more than a few nodes.
//
// A saved tensor that is only scaled, such as a chunked loss's gradient, is scaled where the result
// is first used. Until then it stays a saved tensor, which can be offloaded.
#include "passes/partition/limits/reorder.h"

#include "passes/partition/rules.h"
enum { WINDOW = 16, SCALAR_BYTES = 16 };

typedef struct BackwardOrder {
    const Problem *p;
    bool *placed;      // by node
    uint32_t *readers; // by storage: the operands in it of the nodes that are not placed
    U32Vec result;
} BackwardOrder;

static bool is_view(const BackwardOrder *o, NodeId n) {
    return op_has(o->p->joint->nodes[n].op, OP_IS_VIEW) && o->p->joint->nodes[n].n_inputs == 1;
}

static void count_reads(BackwardOrder *o, NodeId n, int change) {
    const Node *node = &o->p->joint->nodes[n];
    for (uint32_t slot = 0; !is_view(o, n) && slot < node->n_inputs; slot++)
        if (o->p->of[node->inputs[slot]].storage != NO_STORAGE)
            o->readers[o->p->of[node->inputs[slot]].storage] += (uint32_t)change;
}

static bool is_pending(const BackwardOrder *o, NodeId n) {
    return o->p->of[n].side == SIDE_BACKWARD && n >= o->p->joint->n_inputs && !o->placed[n];
}

// Whether all that it lacks is views, and running it leaves less memory in use.
static bool frees_memory_now(const BackwardOrder *o, NodeId n) {
    const Node *node = &o->p->joint->nodes[n];
    if (node->op->cost == COST_NONE || o->p->of[n].form != FORM_TENSOR)
        return false;
    int64_t left = o->p->of[n].bytes;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId operand = node->inputs[slot];
        const Choice *c = &o->p->of[operand];
        if (c->storage != NO_STORAGE && o->readers[c->storage] == 1 && left >= 0)
            left -= c->bytes;
        for (int views = 0; is_pending(o, operand); views++) {
            if (!is_view(o, operand) || views == WINDOW)
                return false;
            operand = o->p->joint->nodes[operand].inputs[0];
        }
    }
    return left < 0;
}

// Whether it is pointwise on scalars and one value of the forward, which is no larger than itself.
static bool only_scales(const BackwardOrder *o, NodeId n) {
    const Problem *p = o->p;
    const Node *node = &p->joint->nodes[n];
    if (!op_has(node->op, OP_POINTWISE) || p->sides.of[n].ordered || p->of[n].form != FORM_TENSOR)
        return false;
    uint32_t tensors = 0;
    for (uint32_t slot = 0; slot <= node->n_inputs; slot++) {
        NodeId id = slot < node->n_inputs ? node->inputs[slot] : n;
        StorageId s = p->of[id].storage;
        if (id != n && is_pending(o, id))
            return false;
        if (s == NO_STORAGE)
            continue;
        int64_t bytes = storage_bytes(&p->sides.storage, s);
        if (p->sides.storage.storages[s].first_write != NO_NODE || bytes < 0)
            return false;
        if (id != n && bytes > SCALAR_BYTES &&
            (p->of[id].side == SIDE_BACKWARD || bytes > p->of[n].bytes || tensors++))
            return false;
    }
    return tensors == 1;
}

// Recurses over the views that frees_memory_now has counted, and the few that wait for a use.
static void place(Arena *arena, BackwardOrder *o, NodeId n) {
    const Node *node = &o->p->joint->nodes[n];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (is_pending(o, node->inputs[slot]))
            place(arena, o, node->inputs[slot]);
    o->placed[n] = true;
    count_reads(o, n, -1);
    VEC_PUSH(arena, o->result, n);
}

U32Vec reorder_backward(Arena *arena, const Problem *p, U32Vec nodes) {
    BackwardOrder o = {p, NEW(arena, bool, p->joint->count),
                       NEW(arena, uint32_t, p->sides.storage.count)};
    for (uint32_t i = 0; i < nodes.count; i++)
        count_reads(&o, nodes.items[i], 1);
    count_reads(&o, p->joint->count - 1, 1);
    uint8_t *waiting = NEW(arena, uint8_t, p->joint->count); // 1, and 1 more for each view
    for (uint32_t i = 0; i < nodes.count; i++) {
        NodeId n = nodes.items[i];
        if (o.placed[n])
            continue;
        NodeId base = is_view(&o, n) ? p->joint->nodes[n].inputs[0] : n;
        if (waiting[base] && waiting[base] < WINDOW && !o.placed[base])
            waiting[n] = waiting[base] + 1;
        else if (is_pending(&o, n))
            waiting[n] = only_scales(&o, n);
        if (waiting[n])
            continue;
        bool yields = p->joint->nodes[n].op->cost != COST_NONE && !frees_memory_now(&o, n);
        for (uint32_t k = i; yields && k < nodes.count && k <= i + WINDOW; k++) {
            NodeId later = nodes.items[k];
            if (p->sides.of[later].ordered || may_communicate(p, later))
                break;
            if (!o.placed[later] && later != n && frees_memory_now(&o, later))
                place(arena, &o, later);
        }
        place(arena, &o, n);
    }
    for (uint32_t i = 0; i < nodes.count; i++)
        if (!o.placed[nodes.items[i]])
            place(arena, &o, nodes.items[i]);
    return o.result;
}
