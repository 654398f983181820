// Three sweeps. The first spreads the backward from tangents and pins. The second, in reverse,
// claims what the forward needs. The third spreads the backward again, from the effects and writes
// that the forward did not claim.
#include "analysis/sides.h"

#include "ir/effects.h"

typedef struct SideAnalysis {
    Sides sides;
    Arena *arena;
    Writes *writes;     // by node
    uint32_t *distance; // of a backward node from the end of its path
    NodeId *writer;     // by storage group: the latest backward write that the sweep has passed
    NodeId drawer;      // the same for the generator: the latest draw of the half being swept
} SideAnalysis;

static bool may_be_ordered(const Op *op) {
    if (op->code == OP_INPUT || op->code == OP_ATTR || op->code == OP_OUTPUT ||
        op->code == OP_GETITEM)
        return false;
    return !op_has(op, OP_KNOWN) || op_has(op, OP_MUTATES | OP_RANDOM | OP_EFFECT | OP_COLLECTIVE |
                                                   OP_HIGHER_ORDER | OP_RESHAPES_IN_PLACE);
}

static StorageId written_storage(const SideAnalysis *a, NodeId id, uint32_t index) {
    const Node *node = &a->sides.graph->nodes[id];
    return storage_group(&a->sides.storage, node->inputs[a->writes[id].items[index].slot]);
}

static bool draws(const SideAnalysis *a, NodeId id) {
    return a->sides.of[id].ordered && node_is_random(a->sides.graph, id);
}

static void find_ordered_nodes(SideAnalysis *a) {
    const Graph *g = a->sides.graph;
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        const Op *op = g->nodes[n].op;
        if (!may_be_ordered(op))
            continue;
        a->writes[n] = node_writes(a->arena, g, n);
        a->sides.of[n].ordered =
            a->writes[n].count || node_has_effect(g, n) || node_is_random(g, n);
    }
}

static void assign(SideAnalysis *a, NodeId id, Side side, SideReason why, NodeId via) {
    NodeSide *of = &a->sides.of[id];
    of->side = side;
    of->why = why;
    of->via = via;
    if (why == WHY_OPERAND || why == WHY_AFTER_WRITE)
        a->distance[id] = a->distance[via] + 1;
}

static void assign_inputs(SideAnalysis *a) {
    const Graph *g = a->sides.graph;
    for (NodeId n = 0; n < g->n_inputs; n++) {
        Role role = g->nodes[n].role;
        bool late = role == ROLE_TANGENT || role == ROLE_BACKWARD_SEED;
        assign(a, n, late ? SIDE_BACKWARD : SIDE_FORWARD, WHY_INPUT, NO_NODE);
        a->sides.has_tangents |= role == ROLE_TANGENT;
    }
}

// Makes the node the backward's if it follows a node that is.
static bool follow_backward(SideAnalysis *a, NodeId id) {
    const Graph *g = a->sides.graph;
    const Node *node = &g->nodes[id];
    NodeId best = NO_NODE;
    SideReason why = WHY_OPERAND;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId cause = node->inputs[slot];
        SideReason how = WHY_OPERAND;
        if (side_of(&a->sides, cause) != SIDE_BACKWARD) {
            StorageId s = storage_group(&a->sides.storage, cause);
            if (s == NO_STORAGE || a->writer[s] == NO_NODE)
                continue;
            if (!a->writes[id].count && !a->sides.storage.storages[s].reshaped &&
                !node_reads(g, id, slot))
                continue;
            cause = a->writer[s];
            how = WHY_AFTER_WRITE;
        }
        if (best == NO_NODE || a->distance[cause] < a->distance[best]) {
            best = cause;
            why = how;
        }
    }
    if (best == NO_NODE && a->drawer != NO_NODE && draws(a, id)) {
        best = a->drawer;
        why = WHY_AFTER_WRITE;
    }
    if (best != NO_NODE)
        assign(a, id, SIDE_BACKWARD, why, best);
    return best != NO_NODE;
}

static void record_backward_writes(SideAnalysis *a, NodeId id) {
    if (draws(a, id))
        a->drawer = id;
    for (uint32_t i = 0; i < a->writes[id].count; i++) {
        StorageId s = written_storage(a, id, i);
        if (s != NO_STORAGE)
            a->writer[s] = id;
    }
}

static void spread_from_tangents(SideAnalysis *a) {
    const Graph *g = a->sides.graph;
    a->writer = node_table(a->arena, a->sides.storage.count);
    a->drawer = NO_NODE;
    a->sides.first_backward = g->count - 1;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        Tag tag = g->nodes[n].tag;
        if (!follow_backward(a, n)) {
            if (tag != TAG_MUST_BE_BACKWARD && !(tag == TAG_BACKWARD && a->writes[n].count))
                continue;
            assign(a, n, SIDE_BACKWARD, WHY_TAGGED, NO_NODE);
        }
        record_backward_writes(a, n);
        if (n < a->sides.first_backward)
            a->sides.first_backward = n;
    }
}

// `touched` marks the storages that later nodes of the forward use.
static bool forward_runs_effect(const SideAnalysis *a, NodeId id, const bool *touched) {
    Tag tag = a->sides.graph->nodes[id].tag;
    if (a->drawer != NO_NODE && draws(a, id))
        return true;
    if (tag != TAG_NONE)
        return tag != TAG_BACKWARD;
    for (uint32_t i = 0; i < a->writes[id].count; i++) {
        StorageId s = written_storage(a, id, i);
        if (s != NO_STORAGE && (touched[s] || a->sides.storage.storages[s].kind != STORAGE_FRESH))
            return true;
    }
    return id < a->sides.first_backward;
}

static void claim(SideAnalysis *a, NodeId id, SideReason why, NodeId via, bool *touched) {
    if (side_of(&a->sides, id) == SIDE_UNCLAIMED)
        assign(a, id, SIDE_FORWARD, why, via);
    if (a->sides.storage.of[id] != NO_STORAGE)
        touched[storage_group(&a->sides.storage, id)] = true;
}

static void claim_outputs(SideAnalysis *a, uint32_t num_fwd_outputs, bool *touched) {
    const Graph *g = a->sides.graph;
    const Node *output = graph_output(g);
    NodeId end = g->n_inputs;
    uint32_t n_slots = graph_leading_output_slots(g, num_fwd_outputs);
    for (uint32_t slot = 0; slot < n_slots; slot++) {
        claim(a, output->inputs[slot], WHY_OUTPUT, NO_NODE, touched);
        if (output->inputs[slot] >= end)
            end = output->inputs[slot] + 1;
    }
    if (!a->sides.has_tangents && n_slots < output->n_inputs && end < a->sides.first_backward)
        a->sides.first_backward = end;
}

static void claim_forward(SideAnalysis *a, uint32_t num_fwd_outputs) {
    Sides *sides = &a->sides;
    const Graph *g = sides->graph;
    bool *touched = NEW(a->arena, bool, sides->storage.count);
    a->drawer = NO_NODE;
    claim_outputs(a, num_fwd_outputs, touched);
    for (NodeId n = 0; n < g->n_inputs; n++)
        if ((g->nodes[n].flags & NODE_OVERWRITTEN) && sides->storage.of[n] != NO_STORAGE)
            sides->last_forward_write[storage_group(&sides->storage, n)] = g->count - 1;

    for (NodeId n = g->count - 1; n-- > g->n_inputs;) {
        const Node *node = &g->nodes[n];
        if (side_of(sides, n) == SIDE_UNCLAIMED &&
            (node->tag == TAG_MUST_BE_FORWARD ||
             (sides->of[n].ordered && forward_runs_effect(a, n, touched))))
            assign(a, n, SIDE_FORWARD, node->tag == TAG_NONE ? WHY_EFFECT : WHY_TAGGED, NO_NODE);
        bool forward = side_of(sides, n) == SIDE_FORWARD;
        if (forward && draws(a, n))
            a->drawer = n;
        for (uint32_t slot = 0; forward && slot < node->n_inputs; slot++)
            claim(a, node->inputs[slot], WHY_USER, n, touched);
        NodeId *last = forward ? sides->last_forward_write : sides->last_backward_write;
        for (uint32_t i = 0; i < a->writes[n].count; i++) {
            StorageId s = written_storage(a, n, i);
            if (s != NO_STORAGE && last[s] == NO_NODE)
                last[s] = n;
        }
    }
    for (StorageId s = 0; s < sides->storage.count; s++) {
        StorageId group = sides->storage.storages[s].group;
        sides->last_forward_write[s] = sides->last_forward_write[group];
        sides->last_backward_write[s] = sides->last_backward_write[group];
    }
}

// A backward write that the node has to precede, if no forward write holds it in the forward.
static NodeId backward_write_ahead(const Sides *sides, NodeId id) {
    const Node *node = &sides->graph->nodes[id];
    StorageId own = sides->storage.of[id];
    NodeId write = NO_NODE;
    if (own != NO_STORAGE && sides->storage.storages[own].allocator == id)
        write = sides->last_backward_write[own];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        if (sides_later_write(sides, id, slot, SIDE_FORWARD) != NO_NODE)
            return NO_NODE;
        if (write == NO_NODE)
            write = sides_later_write(sides, id, slot, SIDE_BACKWARD);
    }
    return write;
}

static bool reads_overwritten(const Sides *sides, NodeId id) {
    for (uint32_t slot = 0; slot < sides->graph->nodes[id].n_inputs; slot++)
        if (sides_later_write(sides, id, slot, SIDE_FORWARD) != NO_NODE)
            return true;
    return false;
}

static void place_unclaimed(SideAnalysis *a, NodeId id) {
    const Node *node = &a->sides.graph->nodes[id];
    // A getitem stays with its tuple, which cannot pass between the halves.
    if (follow_backward(a, id) || node->op->code == OP_GETITEM || node->op->code == OP_ATTR)
        return;
    NodeId write = backward_write_ahead(&a->sides, id);
    if (a->sides.of[id].ordered)
        assign(a, id, SIDE_BACKWARD, node->tag == TAG_NONE ? WHY_EFFECT : WHY_TAGGED, NO_NODE);
    else if (write != NO_NODE)
        assign(a, id, SIDE_BACKWARD, WHY_BEFORE_WRITE, write);
    else if (!a->sides.has_tangents && id >= a->sides.first_backward &&
             !op_has(node->op, OP_IS_VIEW) && // it follows its operand, which may be recomputed
             !reads_overwritten(&a->sides, id))
        assign(a, id, SIDE_BACKWARD, WHY_NO_TANGENT, NO_NODE);
}

static void spread_from_effects(SideAnalysis *a) {
    const Graph *g = a->sides.graph;
    a->writer = node_table(a->arena, a->sides.storage.count);
    a->drawer = NO_NODE;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        if (side_of(&a->sides, n) == SIDE_UNCLAIMED)
            place_unclaimed(a, n);
        if (side_of(&a->sides, n) == SIDE_BACKWARD)
            record_backward_writes(a, n);
    }
}

Sides sides_analyse(Arena *arena, const Graph *g, uint32_t num_fwd_outputs) {
    StorageMap storage = storage_analyse(arena, g);
    SideAnalysis a = {
        .sides = {.graph = g,
                  .of = NEW_RAW(arena, NodeSide, g->count),
                  .storage = storage,
                  .last_forward_write = node_table(arena, storage.count),
                  .last_backward_write = node_table(arena, storage.count)},
        .arena = arena_new(arena),
    };
    a.writes = NEW(a.arena, Writes, g->count);
    a.distance = NEW(a.arena, uint32_t, g->count);
    for (NodeId n = 0; n < g->count; n++)
        a.sides.of[n] = (NodeSide){.via = NO_NODE};
    find_ordered_nodes(&a);
    assign_inputs(&a);
    spread_from_tangents(&a);
    claim_forward(&a, num_fwd_outputs);
    spread_from_effects(&a);
    arena_free(a.arena);
    return a.sides;
}

static uint32_t count_operands(const Value *v) {
    uint32_t count = v->kind == VALUE_OPERAND;
    for (uint32_t i = 0; i < value_width(v); i++)
        count += count_operands(&v->items[i]);
    return count;
}

uint32_t graph_leading_output_slots(const Graph *g, uint32_t n_outputs) {
    const Value *outputs = &graph_output(g)->call->args;
    uint32_t count = 0;
    for (uint32_t i = 0; i < n_outputs && i < outputs->count; i++)
        count += count_operands(&outputs->items[i]);
    return count;
}

NodeId sides_later_write(const Sides *sides, NodeId id, uint32_t slot, Side writer) {
    StorageId s = sides->storage.of[sides->graph->nodes[id].inputs[slot]];
    if (s == NO_STORAGE)
        return NO_NODE;
    NodeId write =
        (writer == SIDE_FORWARD ? sides->last_forward_write : sides->last_backward_write)[s];
    if (write == NO_NODE || write <= id)
        return NO_NODE;
    return sides->storage.storages[s].reshaped || node_reads(sides->graph, id, slot) ? write
                                                                                     : NO_NODE;
}

const char *side_name(Side side) {
    return side == SIDE_FORWARD ? "forward" : side == SIDE_BACKWARD ? "backward" : "unclaimed";
}

const char *side_reason(Arena *arena, const Sides *sides, NodeId id) {
    const NodeSide *of = &sides->of[id];
    const Node *node = &sides->graph->nodes[id];
    const char *via = of->via == NO_NODE ? "" : sides->graph->nodes[of->via].name;
    switch ((SideReason)of->why) {
    case WHY_INPUT:
        return node->role == ROLE_TANGENT
                   ? "it is a tangent"
                   : arena_printf(arena, "it is an input of the %s", side_name(of->side));
    case WHY_TAGGED:
        return arena_printf(arena, "its tag pins it to the %s", side_name(of->side));
    case WHY_EFFECT:
        return of->side == SIDE_FORWARD
                   ? "it writes, draws or has an effect, and needs no tangent"
                   : "it writes, draws or has an effect after the backward has begun";
    case WHY_OUTPUT:
        return "the forward returns it";
    case WHY_NO_TANGENT:
        return "only the gradients need it";
    case WHY_OPERAND:
        return arena_printf(arena, "it uses %s", via);
    case WHY_AFTER_WRITE:
        return node_is_random(sides->graph, id) && node_is_random(sides->graph, of->via)
                   ? arena_printf(arena, "it draws after %s", via)
                   : arena_printf(arena, "it uses memory that %s has written", via);
    case WHY_BEFORE_WRITE:
        return arena_printf(arena, "%s later writes memory that it uses", via);
    case WHY_USER:
        return arena_printf(arena, "%s uses it", via);
    case WHY_UNCLAIMED:
        break;
    }
    return "it needs no tangent, and the forward does not need it";
}
