// Why a plan saves, recomputes or moves each node.
#pragma once

#include "passes/partition/plan.h"

void remark_on_plan(Arena *arena, const Problem *problem, const Plan *plan);
