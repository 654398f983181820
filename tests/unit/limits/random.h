// A seeded generator, so that a failure can be run again.
#pragma once

#include "support/hash.h"

static inline uint32_t draw(uint64_t *state, uint32_t bound) {
    *state += 0x9E3779B97F4A7C15ULL;
    return (uint32_t)(hash_mix(hash_mix(7, *state), 0) >> 20) % bound;
}
