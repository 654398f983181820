// Launches of Triton kernels, and what their TTIR says that they read and write.
#pragma once

#include "ir/call.h"
#include "ir/kernel.h"
#include "triton/ttir.h"

// The operand passed as that argument; NO_NODE if there is none, or it is a scalar.
NodeId launch_tensor(const Graph *g, NodeId launch, const char *argument);
// "kernel softmax_backward", or "kernel 1" if there is no table.
const char *launch_label(Arena *arena, const Node *launch);

// The union over the kernel's autotune configs.
typedef struct KernelAccess {
    bool known;        // there is TTIR for every config, and it fits the parameters
    const char *doubt; // why not, or why something is ACCESS_ASSUMED: "it has no TTIR"
    Map arguments;     // MAP_KEY(name) to AccessBits
} KernelAccess;

// Start with `AccessCache cache = {.arena = arena}`.
typedef struct AccessCache {
    Arena *arena;
    VEC(const KernelAccess *) results;
    VEC(TtirModule) modules;
    Map result_of, module_of;
} AccessCache;

const KernelAccess *launch_access(AccessCache *cache, const Graph *g, NodeId launch);
// AccessBits. An argument of which nothing is known is read, and assumed written.
unsigned access_to(const KernelAccess *access, Str argument);
