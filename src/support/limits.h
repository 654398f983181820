// The limits on input. docs/reading.md states them for users.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LIMIT_INPUT_BYTES ((size_t)1 << 30)    // of a file as it is stored
#define LIMIT_INFLATED_BYTES ((size_t)1 << 29) // of a gzip stream or zip member once inflated

#define LIMIT_TENSOR_BYTES ((int64_t)1 << 56) // of one tensor of constant sizes

enum {
    LIMIT_NODES = 1 << 24, // in one graph
    LIMIT_NESTING = 64,    // of lists, expressions, types and subgraphs; bounds every recursion
    LIMIT_RANK = 32,       // dimensions of a tensor
};
