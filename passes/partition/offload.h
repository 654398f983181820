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

// Whether a limit may offload what nobody asked for.
bool offloading_allowed(const Options *options);
double link_bandwidth(const Options *options); // bytes a second
// What other kernels lose to copying these bytes out and back, even if the copies hide.
double offload_seconds(const Options *options, int64_t bytes);

// Whether a limit may offload the joint's node, if it is saved.
bool worth_offloading(const Problem *problem, NodeId id);

typedef struct Offloaded {
    int64_t bytes;       // of the tensors
    int64_t input_bytes; // of those that are inputs of the graph
    double seconds;      // that the device is slowed down, or waits for copies
} Offloaded;

// Puts into the halves, which it frees and replaces, the copies that `plan->offload`, --offload and
// checkpoint policies ask for. With `remarks` it says which.
Offloaded offload_halves(const Problem *problem, const Plan *plan, const CostModel *costs,
                         Graph **forward, Graph **backward, bool remarks);
