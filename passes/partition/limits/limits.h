// Partitioning under a memory limit: the cheapest recomputation that fits.
#pragma once

#include "passes/partition/plan.h"
#include "target/cost.h"
#include "target/memory.h"

// Rows for the pass's OptionSpec table.
// clang-format off
#define LIMIT_OPTIONS                                                                              \
    {"memory-budget", OPTION_FRACTION, "F",                                                        \
     "save at most this fraction of the default's bytes; 0 saves the least that is safe"},         \
    {"max-saved", OPTION_SIZE, "SIZE", "save at most this much for the backward"},                 \
    {"max-peak", OPTION_SIZE, "SIZE", "hold at most this much at once, gradients included"},       \
    {"reserved", OPTION_SIZE, "SIZE",                                                              \
     "the part of --max-peak that is taken already: parameters, optimizer state"},                 \
    {"closest", OPTION_FLAG, NULL, "if a limit is out of reach, warn and take the leanest plan"}, \
    {"objective", OPTION_CHOICE, "time|flops",                                                     \
     "what recomputation costs under a limit (default: time)"},                                    \
    {"frontier", OPTION_FLAG, NULL, "report the whole trade-off of memory against recomputation"}, \
    MEMORY_OPTIONS, COST_OPTIONS
// clang-format on

// Under a limit, replaces the default `*plan` with one that meets it, and adds "limit" to `figures`
// and a line to the summary. Under --frontier it sets the module's "frontier" figures. A limit out
// of reach is a STATUS_FINDING, except under --closest. After the pass `chunk`, *problem may
// become that of a graph with loops.
Status limits_plan(Arena *arena, Problem *problem, Plan *plan, Value *figures);
