// A plan says what each half runs and what passes between them, in terms of the joint's nodes.
#pragma once

#include "passes/partition/problem.h"
#include "solve/flow.h"

// Which saved tensors wait in host memory, besides those that the user names.
typedef enum OffloadMode {
    OFFLOAD_NONE,
    OFFLOAD_HIDDEN, // those whose copies the link has time for
    OFFLOAD_TIGHT,  // the same, but the device waits rather than let a running copy raise the peak
    OFFLOAD_ALL,    // likewise, and whether the link has time or not
} OffloadMode;

typedef struct Plan {
    bool *saved;    // by node
    U32Vec forward; // the nodes that the forward runs, in order, without inputs and output
    // The same for the backward. It holds each SIDE_BACKWARD node once, those that write or have
    // an effect in the joint's order. Any other node may appear several times, even if it is
    // saved. An operand means the node's latest run, or its saved value if there has been none.
    U32Vec backward;
    OffloadMode offload;
    int64_t most_offloaded; // in bytes; 0 for as much as --max-offload allows
    bool limited;           // a memory limit chose it instead of the default
} Plan;

// The values that the default plan saves: the cheapest cut for step time that respects every ban
// above `ignored`. Only nodes with choice_can_save are set.
bool *cut_for_speed(Arena *arena, const Problem *problem, Ban ignored);
// The network that it cuts.
FlowNetwork speed_network(Arena *arena, const Problem *problem, Ban ignored);

// Completes a choice of saved values, which must cut every path from a primal to the backward.
// Values that the backward would not use are dropped, the scalars that bind symbols are added, a
// forward view is saved in place of its base where that spares recomputing it, and everything else
// is recomputed once, just before its first use. Linear in the graph.
Plan plan_from_saved(Arena *arena, const Problem *problem, const bool *saved);

// Completes a schedule of the backward: whatever it uses without having run it is saved.
Plan plan_from_backward(Arena *arena, const Problem *problem, U32Vec backward);

// plan_from_saved of cut_for_speed with no ban ignored.
Plan plan_default(Arena *arena, const Problem *problem);

// What the forward saves so that the backward can replay a draw.
int64_t rng_state_bytes(const Graph *joint, NodeId draw);

// Builds both halves with PyTorch's order of inputs and outputs. It leaves no remark and does not
// touch the module, so trial plans may be built, measured and freed with graph_free. A node's first
// run in the backward keeps its name; later ones get fresh names, with `origin` set.
void plan_build(Arena *scratch, const Problem *problem, const Plan *plan, Graph **forward,
                Graph **backward);

// Why a plan saves, recomputes or moves each node.
void remark_on_plan(Arena *arena, const Problem *problem, const Plan *plan);
