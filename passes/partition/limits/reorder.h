#pragma once

#include "passes/partition/problem.h"

// The backward's own nodes, given in the joint's order, in one that holds less memory.
U32Vec reorder_backward(Arena *arena, const Problem *problem, U32Vec nodes);
