// What the placement algorithms share.
#pragma once

#include "support/vec.h"

typedef struct Block {
    int64_t size;         // not negative; offsets are sums of sizes, so they share their alignment
    uint32_t first, last; // alive at both, and between
} Block;

typedef struct Keyed {
    int64_t key, tie;
    uint32_t index;
} Keyed;

// The indices by ascending key, then tie, then index. Sorts `items`.
uint32_t *sorted_indices(Arena *arena, Keyed *items, uint32_t count);

// A copy whose times are renumbered to below `*n_times`, at most `count`, with the same overlaps.
Block *compress_times(Arena *arena, const Block *blocks, uint32_t count, uint32_t *n_times);

// Fills the range from the bottom: the lowest stretch of the skyline takes the earliest block in
// `order` whose lifetime fits within it, or else rises to its lower neighbour.
void skyline_place(Arena *arena, const Block *blocks, uint32_t count, uint32_t n_times,
                   const uint32_t *order, int64_t *offsets);
