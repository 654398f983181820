// Describes each node's value, and bans the recomputations that would be wrong.
#include "passes/partition/rules.h"

#include "ir/effects.h"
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

static void find_needed(Arena *arena, Problem *p, uint32_t n_forward_slots) {
    const Graph *g = p->joint;
    const bool *wanted = nodes_wanted(arena, &p->sides);
    for (NodeId n = 0; n < g->count; n++) {
        Choice *c = &p->of[n];
        bool backward = c->side == SIDE_BACKWARD, output = n + 1 == g->count;
        for (uint32_t slot = output ? n_forward_slots : 0;
             (backward || output) && slot < g->nodes[n].n_inputs; slot++)
            p->of[g->nodes[n].inputs[slot]].needed = true;
        c->wanted = wanted[n];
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
    find_needed(scratch, p, n_forward_slots);
    ban_for_speed(scratch, p);
    Status status = apply_demands(scratch, p);
    if (status == STATUS_OK)
        status = check_cut_exists(scratch, p);
    if (status == STATUS_OK)
        fix_collectives(arena, p);
    arena_free(scratch);
    return status;
}
