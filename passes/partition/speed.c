// The bans that protect step time. Recomputing is taken to be free, which is true only of a value
// that Inductor can compute inside the backward kernel that uses it. These rules predict that with
// the same thresholds as PyTorch's partitioner, whose cuts Inductor's scheduler is tuned for.
#include "passes/partition/rules.h"

#include "ir/effects.h"
#include "support/arith.h"
#include "target/memory.h"

enum {
    REDUCTION_RATIO = 4, // a result this many times smaller than its operands is worth keeping
    LONG_CHAIN = 100,    // forward nodes from the start of a fusible chain to its end
};

// Inductor can fuse a seeded draw, but generating the numbers again is no bargain, and only
// compiled code would get the same ones.
static bool is_cheap(const Op *op) {
    return op_has(op, OP_FUSIBLE | OP_SCALAR) && !op_has(op, OP_SEEDED);
}

static bool fuses_as_op(const Problem *p, NodeId id) {
    const Op *op = p->joint->nodes[id].op;
    return op->code == OP_GETITEM || p->of[id].base != id || is_cheap(op) ||
           (op->inductor & INDUCTOR_DRAW);
}

// The operand's producer can write straight into the clone that the wrapper would make.
static bool is_cloned_by(const Problem *p, NodeId operand, NodeId wrapper) {
    Arena *arena = arena_new(p->joint->ctx->arena);
    Writes writes = node_functional_writes(arena, p->joint, wrapper);
    bool found = false;
    for (uint32_t i = 0; i < writes.count && !found; i++)
        found = p->joint->nodes[wrapper].inputs[writes.items[i].slot] == operand;
    arena_free(arena);
    return found;
}

bool nodes_fuse(const Problem *p, NodeId producer, NodeId consumer) {
    const Node *from = &p->joint->nodes[producer], *to = &p->joint->nodes[consumer];
    if (to->op->code == OP_CAT)
        return true;
    if (op_clones_to_write(to->op))
        return is_cloned_by(p, producer, consumer);
    if (from->op->code == OP_GETITEM && op_clones_to_write(p->joint->nodes[from->inputs[0]].op))
        return false;
    return fuses_as_op(p, producer) && fuses_as_op(p, consumer);
}

bool saving_may_transpose(const Problem *p, NodeId view) {
    const Node *nodes = p->joint->nodes;
    NodeId base = p->of[view].base;
    return p->of[view].form == FORM_VIEW && nodes[view].type->rank == 4 &&
           choice_can_save(&p->of[base]) &&
           (nodes[base].type->rank != 4 || !fuses_as_op(p, base)) &&
           memory_model_read(&p->joint->ctx->options) == MEMORY_INDUCTOR;
}

static bool is_forward(const Problem *p, NodeId id) {
    return p->of[id].side == SIDE_FORWARD;
}

// Views and getitems cost nothing, and what scalars and constants cost is not worth a thought.
static bool takes_time(const Problem *p, NodeId id) {
    const Choice *c = &p->of[id];
    return is_forward(p, id) && c->base == id &&
           (c->form == FORM_TENSOR || c->form == FORM_TUPLE) &&
           p->joint->nodes[id].op->code != OP_GETITEM &&
           !op_has(p->joint->nodes[id].op, OP_UNINITIALIZED);
}

static const char *const rule_names[] = {
    [BAN_FAR_USER] = "far-users",        [BAN_LONG_CHAIN] = "long-chains",
    [BAN_MATERIALIZED] = "materialized", [BAN_REDUCTION] = "reductions",
    [BAN_UNFUSED] = "unfused",
};

static bool is_lifted(const Problem *p, Ban ban) {
    const char *rule;
    for (uint32_t at = 0; (rule = option_next(&p->joint->ctx->options, "lift-rule", &at));)
        if (text_is(rule, rule_names[ban]))
            return true;
    return false;
}

static void ban_if_slow(Problem *p, NodeId id, Ban ban, NodeId by) {
    if (takes_time(p, id))
        ban_node(p, id, ban, by);
}

// A dump does not give a tuple's type, but those of its getitems.
static int64_t value_bytes(const Problem *p, NodeId id) {
    const Graph *g = p->joint;
    int64_t bytes = type_bytes_hint(g->ctx, g->nodes[id].type);
    if (p->of[id].form != FORM_TUPLE || bytes)
        return bytes;
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++)
        bytes = sat_add(bytes, type_bytes_hint(g->ctx, g->nodes[p->users.list[u]].type));
    return bytes;
}

// Tensors in a list do not count: they are the indices of `index`.
static bool is_much_smaller(const Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    if (op_has(node->op, OP_FACTORY) || p->of[id].unsized)
        return false;
    int64_t operands = 0;
    for (uint32_t i = 0; i < node->call->args.count; i++) {
        NodeId operand = node_operand_at(node, i);
        if (operand != NO_NODE)
            operands =
                sat_add(operands, type_bytes_hint(p->joint->ctx, p->joint->nodes[operand].type));
    }
    return sat_mul(value_bytes(p, id), REDUCTION_RATIO) < operands;
}

// Inductor fuses a pad, but its masked loads then slow down the whole kernel.
static void ban_expensive_ops(Problem *p) {
    bool for_inductor = memory_model_read(&p->joint->ctx->options) == MEMORY_INDUCTOR;
    bool any_kernel = is_lifted(p, BAN_UNFUSED), any_size = is_lifted(p, BAN_REDUCTION);
    for (NodeId n = p->joint->n_inputs; n + 1 < p->joint->count; n++) {
        const Op *op = p->joint->nodes[n].op;
        if (is_forward(p, n) && op_has(op, OP_METADATA))
            ban_node(p, n, BAN_UNFUSED, NO_NODE);
        else if (!takes_time(p, n))
            continue;
        else if (any_kernel ? op->cost != COST_NONE || op_has(op, OP_SEEDED)
                            : !is_cheap(op) || (for_inductor && op_is(op, "aten.constant_pad_nd")))
            ban_node(p, n, BAN_UNFUSED, NO_NODE);
        else if (!any_size && is_much_smaller(p, n))
            ban_node(p, n, BAN_REDUCTION, NO_NODE);
    }
}

// A value that an unfusible op outside the forward reads, directly or through views.
static void ban_materialized(Arena *arena, Problem *p) {
    NodeId *reader = node_table(arena, p->joint->count);
    for (NodeId n = p->joint->count - 1; n-- > p->joint->n_inputs;) {
        if (p->of[n].base == n && !is_forward(p, n))
            continue;
        for (uint32_t u = p->users.start[n]; u < p->users.start[n + 1]; u++) {
            NodeId user = p->users.list[u];
            if (p->of[user].base == p->of[n].base)
                reader[n] = reader[user];
            else if (!is_forward(p, user) && !op_has(p->joint->nodes[user].op, OP_METADATA) &&
                     !nodes_fuse(p, n, user))
                reader[n] = user;
            if (reader[n] != NO_NODE)
                break;
        }
        if (reader[n] != NO_NODE)
            ban_if_slow(p, n, BAN_MATERIALIZED, reader[n]);
    }
}

// If an unfusible op lies between two users of a value, they will not share a kernel, and
// recomputing the later one would read the value a second time.
static void ban_far_users(Arena *arena, Problem *p) {
    // By node: the first op downstream that does not fuse with the way there.
    NodeId *barrier = node_table(arena, p->joint->count);
    for (NodeId n = p->joint->count - 1; n-- > 0;) {
        if (!is_forward(p, n))
            continue;
        NodeId past_users = NO_NODE;
        uint32_t begin = p->users.start[n], end = p->users.start[n + 1];
        for (uint32_t u = begin; u < end; u++) {
            NodeId user = p->users.list[u];
            if (!is_forward(p, user))
                continue;
            bool fuses = nodes_fuse(p, n, user);
            if (fuses && user > past_users)
                ban_if_slow(p, user, BAN_FAR_USER, n);
            past_users = (NodeId)min_i64(past_users, barrier[user]);
            barrier[n] = (NodeId)min_i64(barrier[n], fuses ? barrier[user] : user);
        }
    }
}

static void heap_push(Arena *arena, U32Vec *heap, uint32_t item) {
    VEC_PUSH(arena, *heap, item);
    uint32_t i = heap->count - 1;
    for (; i && heap->items[(i - 1) / 2] > item; i = (i - 1) / 2)
        heap->items[i] = heap->items[(i - 1) / 2];
    heap->items[i] = item;
}

static uint32_t heap_pop(U32Vec *heap) {
    uint32_t least = heap->items[0], item = VEC_POP(*heap), i = 0;
    for (uint32_t child = 1; child < heap->count; i = child, child = 2 * i + 1) {
        child += child + 1 < heap->count && heap->items[child + 1] < heap->items[child];
        if (item <= heap->items[child])
            break;
        heap->items[i] = heap->items[child];
    }
    heap->items[i] = item;
    return least;
}

// Without this, a residual stream would be replayed from the first layer. A chain is cut where it
// has grown long and narrowed to one node.
static void ban_long_chains(Arena *arena, Problem *p) {
    const Graph *g = p->joint;
    uint32_t *position = NEW_RAW(arena, uint32_t, g->count);
    for (NodeId n = 0, count = 0; n < g->count; count += is_forward(p, n), n++)
        position[n] = count;
    bool *seen = NEW(arena, bool, g->count);
    U32Vec heap = {0};
    for (NodeId start = 0; start < g->count; start++) {
        if (is_forward(p, start) && !seen[start])
            heap_push(arena, &heap, start);
        while (heap.count) {
            NodeId n = heap_pop(&heap);
            if (seen[n])
                continue;
            seen[n] = true;
            if (!heap.count && position[n] > position[start] + LONG_CHAIN) {
                ban_if_slow(p, n, BAN_LONG_CHAIN, start);
                break;
            }
            for (uint32_t u = p->users.start[n]; u < p->users.start[n + 1]; u++) {
                NodeId user = p->users.list[u];
                if (is_forward(p, user) && p->of[user].ban == BAN_NONE && nodes_fuse(p, n, user))
                    heap_push(arena, &heap, user);
            }
        }
    }
}

void ban_for_speed(Arena *arena, Problem *p) {
    ban_expensive_ops(p);
    if (!is_lifted(p, BAN_MATERIALIZED))
        ban_materialized(arena, p);
    if (!is_lifted(p, BAN_FAR_USER))
        ban_far_users(arena, p);
    if (!is_lifted(p, BAN_LONG_CHAIN))
        ban_long_chains(arena, p);
}
