// Lets saved tensors wait in host memory between the halves.
#pragma once

#include "passes/partition/plan.h"
#include "target/cost.h"

// Rows for the pass's OptionSpec table.
// clang-format off
#define OFFLOAD_OPTIONS                                                                            \
    {"max-offload", OPTION_SIZE, "SIZE",                                                           \
     "under --max-peak, let saved tensors wait in this much host memory (default: 0)"},            \
    {"offload", OPTION_TEXT, "NODE", "offload this tensor if it is saved, within --max-offload"},  \
    {"link-bandwidth", OPTION_SIZE, "SIZE",                                                        \
     "the bytes that go to or from the host in a second (default: 48GB)"}
// clang-format on

bool offloading_allowed(const Options *options);

typedef struct Offloaded {
    int64_t bytes;  // of the tensors
    double seconds; // that the device is slowed down, or waits for copies
} Offloaded;

// Puts into the halves, which it frees and replaces, the copies that `plan->offload` and --offload
// ask for. With `remarks` it says which.
Offloaded offload_halves(const Problem *problem, const Plan *plan, const CostModel *costs,
                         Graph **forward, Graph **backward, bool remarks);
