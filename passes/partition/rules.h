// The rules that decide what may be saved and what may be recomputed.
#pragma once

#include "passes/partition/problem.h"

// Applies them all. Fails with a diagnostic if a demand contradicts a ban, or --save or --recompute
// matches nothing.
Status problem_build(Arena *arena, const Graph *joint, Problem *problem);

// Whether Inductor can compute `producer` inside the kernel of its user `consumer`.
bool nodes_fuse(const Problem *problem, NodeId producer, NodeId consumer);

// Whether Inductor might copy this view if it were saved. In a graph with convolutions it lays each
// saved tensor of four dimensions out as channels-last, which its base need not be.
bool saving_may_transpose(const Problem *problem, NodeId view);

// The steps of problem_build after the bans for safety, in the order they run.

// Bans the forward nodes that would slow the backward down.
void ban_for_speed(Arena *arena, Problem *problem);
// Applies checkpoint policies, --save and --recompute.
Status apply_demands(Arena *arena, Problem *problem);
// Reports the demands that contradict a ban, and the values that cannot reach the backward.
Status check_cut_exists(Arena *arena, Problem *problem);
// A collective or, in a rank's graph, any custom op: nothing tells whether it is one.
bool may_communicate(const Problem *problem, NodeId id);
// Decides which of the forward's collectives the backward repeats, and fills in `repeats`.
void fix_collectives(Arena *arena, Problem *problem);

// The backward with its repeated collectives in the order of `repeats`.
U32Vec order_collectives(Arena *arena, const Problem *problem, U32Vec backward);
