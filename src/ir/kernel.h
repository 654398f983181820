// The kernel table. An entry is one Triton kernel at one set of constant arguments and argument
// types. docs/format.md describes each field.
#pragma once

#include "ir/graph.h"

struct Kernel {
    Str key;        // a digest of all below but `compiled` and `extra`; set by kernel_intern
    uint32_t index; // in module->kernels; set by kernel_intern
    Str name;
    Str source;      // Python: the kernel and all that it calls
    Value params;    // a list of dicts, in signature order: name, type
    Value constants; // a dict: the arguments that the graph does not hold, as call arguments
    Value configs;   // a list of dicts, one per autotune config: kwargs, num_warps, ..., ttir
    Value compiled;  // a list of dicts: what ahead-of-time compilation made; or None
    Str extra;
};

Str kernel_key(Context *ctx, const Kernel *kernel);
