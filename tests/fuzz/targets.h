// What the fuzzers run, and what the tests replay their findings through.
#pragma once

#include "ir/context.h"
#include "support/file.h"

typedef struct FuzzTarget {
    const char *name;
    // Returns NULL, or the promise that this input broke.
    const char *(*run)(Context *ctx, Bytes bytes);
} FuzzTarget;

extern const FuzzTarget fuzz_targets[]; // ends with a zeroed row
