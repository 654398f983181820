#include "passes/partition/problem.h"

bool has_limit(const Options *options) {
    return option_given(options, "memory-budget") || option_given(options, "max-saved") ||
           option_given(options, "max-peak");
}

bool limits_given(const Options *options) {
    return has_limit(options) || option_flag(options, "frontier", false);
}

bool *nodes_wanted(Arena *arena, const Sides *sides) {
    const Graph *g = sides->graph;
    bool *wanted = NEW(arena, bool, g->count);
    const Node *output = graph_output(g);
    for (uint32_t i = graph_leading_output_slots(g, g->num_fwd_outputs); i < output->n_inputs; i++)
        wanted[output->inputs[i]] = true;
    for (NodeId n = g->count - 1; n-- > 0;) {
        wanted[n] |= side_of(sides, n) == SIDE_BACKWARD;
        for (uint32_t slot = 0; wanted[n] && slot < g->nodes[n].n_inputs; slot++)
            wanted[g->nodes[n].inputs[slot]] = true;
    }
    return wanted;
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
