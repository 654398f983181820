// Places blocks with known lifetimes in one address range, so that no two blocks that are alive
// together overlap and the range is short. Optimal placement is NP-hard; this tries a few orders
// and keeps the best, in near-linear time.
#pragma once

#include "solve/skyline.h"

typedef struct Placement {
    int64_t *offsets;    // by block
    int64_t size;        // saturated
    int64_t lower_bound; // the most that is alive at once
} Placement;

Placement place_blocks(Arena *arena, const Block *blocks, uint32_t count);

// A placement without its sizes. Putting each block, in `order`, just above the highest of those
// below it is valid for any sizes, and no higher than the placement for the sizes it was made for.
typedef struct Stacking {
    uint32_t *order; // blocks, from the bottom up
    uint32_t *start; // the blocks below order[i] are below[start[i]] to below[start[i + 1] - 1]
    uint32_t *below; // as positions in `order`; at most three per block in all
} Stacking;

Stacking stack_blocks(Arena *arena, const Block *blocks, uint32_t count, const int64_t *offsets);
