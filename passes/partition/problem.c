// Describes each node's value, and bans the recomputations that would be wrong.
#include "passes/partition/rules.h"

#include "ir/effects.h"
#include "passes/partition/collectives.h"
#include "target/bodies.h"

static bool is_unpacked(const Problem *p, NodeId id) {
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++) {
        const Node *user = &p->joint->nodes[p->users.list[u]];
        if (user->op->code == OP_GETITEM && user->inputs[0] == id)
            return true;
    }
    return false;
}

// Whether the node only names part of its first operand's memory, and may do so again at any time.
static bool is_free_view(const Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    const StorageId *storage = p->sides.storage.of;
    if (!node->n_inputs || storage[id] == NO_STORAGE || storage[id] != storage[node->inputs[0]])
        return false;
    if (p->of[id].ban != BAN_NONE)
        return false;
    if (node->op->code == OP_GETITEM)
        return p->of[node->inputs[0]].base != node->inputs[0];
    return op_has(node->op, OP_IS_VIEW | OP_MAY_ALIAS);
}

// AOTAutograd cannot pass a device or the like between the halves, so each asks for its own.
static bool is_setting(const Node *node) {
    Str label = node->type->kind == TYPE_OPAQUE ? node->type->label : NULL;
    return label && node->op->code != OP_INPUT &&
           (text_is(label, "device") || text_is(label, "dtype") || text_is(label, "layout"));
}

static Form form_of(const Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    if (node->op->code == OP_ATTR || node->op->code == OP_OUTPUT ||
        node->role == ROLE_BACKWARD_STATE)
        return FORM_NOTHING;
    bool input = node->op->code == OP_INPUT;
    switch (node->type->kind) {
    case TYPE_NONE:
        return FORM_NOTHING;
    case TYPE_TUPLE:
        return input ? FORM_OBJECT : FORM_TUPLE;
    case TYPE_BOOL: // Inductor takes no SymBool as an input
        return p->of[id].ban == BAN_NONE ? FORM_NOTHING : FORM_SCALAR;
    case TYPE_INT:
    case TYPE_FLOAT:
        return FORM_SCALAR;
    case TYPE_OPAQUE:
        return is_setting(node) ? FORM_NOTHING : FORM_OBJECT;
    case TYPE_UNKNOWN:
        if (!input && is_unpacked(p, id))
            return FORM_TUPLE;
        if (p->sides.storage.of[id] == NO_STORAGE && op_has(node->op, OP_SCALAR | OP_METADATA))
            return FORM_SCALAR;
        break;
    case TYPE_TENSOR:
        break;
    }
    return p->of[id].base == id ? FORM_TENSOR : FORM_VIEW;
}

static void describe_value(Problem *p, NodeId id) {
    Choice *c = &p->of[id];
    const StorageMap *map = &p->sides.storage;
    c->base = is_free_view(p, id) ? p->of[p->joint->nodes[id].inputs[0]].base : id;
    c->form = form_of(p, id);
    c->storage = map->of[id];
    if (c->storage == NO_STORAGE || map->storages[c->storage].kind != STORAGE_FRESH)
        return;
    c->bytes = storage_bytes(map, c->storage);
    c->unsized = c->form == FORM_TENSOR && map->storages[c->storage].bytes == DIM_UNKNOWN;
}

// A replay restores the device's default generator around the op.
static bool can_replay(const Node *node) {
    const Value *generator = node_arg(node, "generator");
    return !op_has(node->op, OP_HIGHER_ORDER) && (!generator || generator->kind == VALUE_NONE) &&
           !op_is(node->op, "prims.inductor_seeds") && !op_is(node->op, "prims.inductor_seed");
}

static Ban ban_of_op(const Problem *p, NodeId id) {
    const Graph *g = p->joint;
    const Node *node = &g->nodes[id];
    if (is_setting(node))
        return BAN_NONE;
    if (p->sides.of[id].ordered) {
        if (op_has(node->op, OP_COLLECTIVE) && !op_has(node->op, OP_MUTATES | OP_EFFECT))
            return BAN_COLLECTIVE;
        if (node_has_effect(g, id))
            return BAN_EFFECT;
        return can_replay(node) ? BAN_RANDOM : BAN_GENERATOR;
    }
    if (node->tag == TAG_MUST_BE_FORWARD && node->op->code != OP_ATTR)
        return BAN_PINNED;
    if (op_has(node->op, OP_DATA_DEPENDENT))
        return BAN_DATA_DEPENDENT;
    if (bodies_have_known_cost(g, id))
        return BAN_UNFUSED;
    if (op_has(node->op, OP_HIGHER_ORDER) ||
        (op_has(node->op, OP_CUSTOM) && !op_has(node->op, OP_IS_VIEW)))
        return BAN_OPAQUE;
    return BAN_NONE;
}

static void ban_for_writes(Problem *p, NodeId id) {
    const Sides *sides = &p->sides;
    const Node *node = &p->joint->nodes[id];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId write = sides_later_write(sides, id, slot, SIDE_FORWARD);
        if (write == NO_NODE)
            write = sides_later_write(sides, id, slot, SIDE_BACKWARD);
        if (write != NO_NODE)
            ban_node(p, id, BAN_OVERWRITTEN, write);
    }
    StorageId s = sides->storage.of[id];
    if (s == NO_STORAGE || sides->storage.storages[s].owner != id || node->op->code == OP_ATTR)
        return;
    NodeId write = sides->last_forward_write[s];
    if (write == NO_NODE && side_of(sides, id) == SIDE_FORWARD)
        write = sides->last_backward_write[s];
    if (write != NO_NODE)
        ban_node(p, id, BAN_WRITTEN, write);
}

// A gradient that shares memory with a forward output has to be that very memory.
static void ban_shared_outputs(Arena *arena, Problem *p, uint32_t n_forward_slots) {
    const StorageMap *map = &p->sides.storage;
    const Node *output = graph_output(p->joint);
    bool *returned = NEW(arena, bool, map->count);
    for (uint32_t slot = 0; slot < output->n_inputs; slot++) {
        StorageId s = map->of[output->inputs[slot]];
        if (s == NO_STORAGE || map->storages[s].kind != STORAGE_FRESH)
            continue;
        if (slot < n_forward_slots)
            returned[map->storages[s].group] = true;
        else if (returned[map->storages[s].group])
            ban_node(p, map->storages[s].owner, BAN_RETURNED, NO_NODE);
    }
}

static void find_wanted(Problem *p, uint32_t n_forward_slots) {
    const Graph *g = p->joint;
    const Node *output = graph_output(g);
    for (uint32_t slot = n_forward_slots; slot < output->n_inputs; slot++)
        p->of[output->inputs[slot]].needed = true;
    for (NodeId n = g->count - 1; n-- > 0;) {
        Choice *c = &p->of[n];
        bool backward = c->side == SIDE_BACKWARD;
        c->wanted |= backward || c->needed;
        for (uint32_t slot = 0; c->wanted && slot < g->nodes[n].n_inputs; slot++) {
            Choice *operand = &p->of[g->nodes[n].inputs[slot]];
            operand->wanted = true;
            operand->needed |= backward;
        }
        p->n_unsized += c->wanted && c->unsized && !backward;
    }
}

Status problem_build(Arena *arena, const Graph *joint, Problem *p) {
    *p = (Problem){.joint = joint,
                   .sides = sides_analyse(arena, joint, joint->num_fwd_outputs),
                   .users = graph_users(arena, joint),
                   .of = NEW(arena, Choice, joint->count)};
    for (NodeId n = 0; n < joint->count; n++) {
        Choice *c = &p->of[n];
        c->side = side_of(&p->sides, n);
        c->ban_by = NO_NODE;
        if (n < joint->n_inputs) {
            if (c->side == SIDE_FORWARD && joint->nodes[n].role != ROLE_BACKWARD_STATE)
                c->ban = BAN_INPUT;
        } else if (c->side != SIDE_BACKWARD && n + 1 < joint->count) {
            c->ban = c->side == SIDE_FORWARD ? ban_of_op(p, n) : BAN_NONE;
            ban_for_writes(p, n);
        }
        describe_value(p, n);
    }
    Arena *scratch = arena_new(arena);
    uint32_t n_forward_slots = graph_leading_output_slots(joint, joint->num_fwd_outputs);
    ban_shared_outputs(scratch, p, n_forward_slots);
    find_wanted(p, n_forward_slots);
    ban_for_speed(scratch, p);
    Status status = apply_demands(scratch, p);
    if (status == STATUS_OK)
        status = check_cut_exists(scratch, p);
    if (status == STATUS_OK)
        fix_collectives(arena, p);
    arena_free(scratch);
    return status;
}

bool *nodes_in_reach(Arena *arena, const Problem *p, Ban ignored) {
    const Graph *g = p->joint;
    bool *reach = NEW(arena, bool, g->count);
    for (NodeId n = g->count - 1; n-- > 0;) {
        const Choice *c = &p->of[n];
        if (c->side == SIDE_BACKWARD)
            continue;
        reach[n] |= c->needed;
        if (!reach[n] || c->ban > ignored)
            continue;
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            reach[g->nodes[n].inputs[slot]] = true;
    }
    return reach;
}

const char *ban_reason(Arena *arena, const Problem *p, NodeId id) {
    const Choice *c = &p->of[id];
    const Node *node = &p->joint->nodes[id];
    const char *by = c->ban_by == NO_NODE ? "" : p->joint->nodes[c->ban_by].name;
    bool by_caller = c->ban_by == p->joint->count - 1;
    switch ((Ban)c->ban) {
    case BAN_FAR_USER:
        return arena_printf(arena, "it lies too far from the other users of %s to share a kernel",
                            by);
    case BAN_LONG_CHAIN:
        return arena_printf(arena, "it ends a long chain of fusible ops, which starts at %s", by);
    case BAN_MATERIALIZED:
        return by_caller ? "it is returned, so it is in memory anyway"
                         : arena_printf(arena, "%s needs it in memory, so it would not fuse", by);
    case BAN_REDUCTION:
        return "it is much smaller than its operands";
    case BAN_UNFUSED:
        return op_has(node->op, OP_METADATA)
                   ? "it describes a tensor of the forward"
                   : arena_printf(arena, "%s does not fuse into its users", node->op->brief);
    case BAN_OPAQUE:
        return "the cost of running it again is not known";
    case BAN_DATA_DEPENDENT:
        return "its size or value depends on the data";
    case BAN_RANDOM:
        return "it is a random draw";
    case BAN_COLLECTIVE:
        return "it communicates with other ranks";
    case BAN_OPTION:
        return "--save names it";
    case BAN_POLICY:
        return "its checkpoint policy is MUST_SAVE";
    case BAN_BOUNDARY:
        return c->ban_by == NO_NODE
                   ? "it leaves its checkpoint region through a backward hook"
                   : arena_printf(arena, "%s uses it in a later checkpoint region", by);
    case BAN_RANKS:
        return arena_printf(arena, "every rank would have to repeat %s a block earlier", by);
    case BAN_RETURNED:
        return "both halves return its memory";
    case BAN_OVERWRITTEN:
        return by_caller ? "the caller overwrites an input that it reads"
                         : arena_printf(arena, "%s overwrites memory that it reads", by);
    case BAN_WRITTEN:
        return arena_printf(arena, "%s writes into it", by);
    case BAN_PINNED:
        return "it is tagged must_be_in_forward";
    case BAN_GENERATOR:
        return "it is a random draw that cannot be replayed";
    case BAN_EFFECT:
        return op_has(node->op, OP_KNOWN)
                   ? "it has an effect, which must happen once"
                   : arena_printf(arena, "%s is an unknown op, which may have an effect",
                                  node->op->packet);
    case BAN_INPUT:
        return "it is an input";
    case BAN_NONE:
        break;
    }
    return "nothing forbids recomputing it";
}
