// The steps of problem_build, in the order they run.
#pragma once

#include "passes/partition/problem.h"

// Bans the forward nodes that would slow the backward down.
void ban_for_speed(Arena *arena, Problem *problem);
// Applies checkpoint policies, --save and --recompute.
Status apply_demands(Arena *arena, Problem *problem);
// Reports the demands that contradict a ban, and the values that cannot reach the backward.
Status check_cut_exists(Arena *arena, Problem *problem);

// Raises the node's ban, unless it has a stronger one.
static inline void ban_node(Problem *problem, NodeId id, Ban ban, NodeId by) {
    if (ban > problem->of[id].ban) {
        problem->of[id].ban = ban;
        problem->of[id].ban_by = by;
    }
}

static inline bool policy_recomputes(const Node *node) {
    return node->policy == POLICY_MUST_RECOMPUTE || node->policy == POLICY_PREFER_RECOMPUTE;
}

// By node: whether the backward would run or be given it if nothing unbanned were saved.
bool *nodes_in_reach(Arena *arena, const Problem *problem, Ban ignored);
