// Which half of a joint graph each node belongs to, and why.
//
// A node is the backward's if it depends on a tangent or on a node that is pinned there, through an
// operand or through memory that such a node has written. Of the rest, the forward's are those that
// its outputs and effects need. What remains is unclaimed: either half may run it.
//
// A forward output, or a node tagged must_be_in_forward, whose side is SIDE_BACKWARD is invalid.
// Following `via` from it gives a shortest path to the cause. Time is linear in the graph.
#pragma once

#include "analysis/storage.h"

typedef enum Side { SIDE_UNCLAIMED, SIDE_FORWARD, SIDE_BACKWARD } Side;

typedef enum SideReason {
    WHY_UNCLAIMED,
    // A path ends at one of these, and `via` is NO_NODE.
    WHY_INPUT,      // a primal; or a tangent or backward seed
    WHY_TAGGED,     // must_be_in_*, or a write, effect or draw that is tagged with its half
    WHY_EFFECT,     // an untagged write, effect or draw, placed by its position
    WHY_OUTPUT,     // a forward output
    WHY_NO_TANGENT, // the graph has no tangents, and only its gradients need the node
    // Backward, because of `via`:
    WHY_OPERAND,      // it is an operand
    WHY_AFTER_WRITE,  // it writes memory that this node then reads or writes; or both draw
    WHY_BEFORE_WRITE, // it later writes memory that this node reads or makes; the path ends here
    // Forward, because of `via`:
    WHY_USER, // it uses this node
} SideReason;

typedef struct NodeSide {
    uint8_t side, why; // Side, SideReason
    bool ordered;      // it writes, draws or has an effect: it runs once, in the joint's order
    NodeId via;
} NodeSide;

typedef struct Sides {
    const Graph *graph;
    NodeSide *of; // by node; the output node is unclaimed
    StorageMap storage;
    // By storage: the last node of each half that writes it, or NO_NODE. For an input that the
    // caller overwrites once the forward has returned, the forward's is the output node.
    NodeId *last_forward_write, *last_backward_write;
    bool has_tangents;
    NodeId first_backward; // where the backward's part of the joint starts
} Sides;

// Outputs below `num_fwd_outputs` are the forward's. Pass g->num_fwd_outputs, or a count to try.
Sides sides_analyse(Arena *arena, const Graph *g, uint32_t num_fwd_outputs);

static inline Side side_of(const Sides *sides, NodeId id) {
    return (Side)sides->of[id].side;
}

// The last write by `writer`'s half, after node `id`, to memory that `id` reads at `slot`; or
// NO_NODE.
NodeId sides_later_write(const Sides *sides, NodeId id, uint32_t slot, Side writer);

const char *side_name(Side side); // "forward", "backward", "unclaimed"
// Why the node is on its side, as a clause: "it uses tangents_1".
const char *side_reason(Arena *arena, const Sides *sides, NodeId id);

// How many of the output node's operands belong to its first `n_outputs` outputs.
uint32_t graph_leading_output_slots(const Graph *g, uint32_t n_outputs);
