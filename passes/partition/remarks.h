// Why a plan saves, recomputes or moves each node.
#pragma once

#include "passes/partition/plan.h"

// `limited` says that a memory limit chose the plan.
void remark_on_plan(Arena *arena, const Problem *problem, const Plan *plan, bool limited);
