#include "solve/placement.h"

#include "support/arith.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static int compare_keyed(const void *left, const void *right) {
    const Keyed *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->tie != b->tie)
        return a->tie < b->tie ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

uint32_t *sorted_indices(Arena *arena, Keyed *items, uint32_t count) {
    qsort(items, count, sizeof *items, compare_keyed);
    uint32_t *indices = NEW_RAW(arena, uint32_t, count);
    for (uint32_t i = 0; i < count; i++)
        indices[i] = items[i].index;
    return indices;
}

Block *compress_times(Arena *arena, const Block *blocks, uint32_t count, uint32_t *n_times) {
    Block *result = NEW_COPY(arena, Block, blocks, count);
    Arena *scratch = arena_new(arena);
    Keyed *events = NEW_RAW(scratch, Keyed, (size_t)2 * count);
    for (uint32_t i = 0; i < count; i++) {
        events[2 * i] = (Keyed){blocks[i].first, 0, i};
        events[2 * i + 1] = (Keyed){blocks[i].last, 1, i};
    }
    qsort(events, (size_t)2 * count, sizeof *events, compare_keyed);
    uint32_t time = 0;
    for (size_t e = 0; e < (size_t)2 * count; e++) {
        time += e && !events[e].tie && events[e - 1].tie; // a birth after a death
        *(events[e].tie ? &result[events[e].index].last : &result[events[e].index].first) = time;
    }
    *n_times = time + 1;
    arena_free(scratch);
    return result;
}

// How much is alive at each time, as the leaves of a tree of maxima: the root is at 1.
static int64_t *loads(Arena *arena, const Block *blocks, uint32_t count, uint32_t n_times) {
    int64_t *tree = NEW(arena, int64_t, (size_t)2 * n_times), *load = tree + n_times;
    int64_t *dead = NEW(arena, int64_t, n_times);
    for (uint32_t i = 0; i < count; i++) {
        load[blocks[i].first] = sat_add(load[blocks[i].first], blocks[i].size);
        dead[blocks[i].last] = sat_add(dead[blocks[i].last], blocks[i].size);
    }
    for (uint32_t t = 1; t < n_times; t++)
        load[t] = sat_add(load[t], max_i64(load[t - 1] - dead[t - 1], 0));
    for (size_t node = n_times - 1; node; node--)
        tree[node] = max_i64(tree[2 * node], tree[2 * node + 1]);
    return tree;
}

// By block: the most that is alive at once during its life.
static int64_t *pressures(Arena *arena, const Block *blocks, uint32_t count, uint32_t n_times) {
    const int64_t *tree = loads(arena, blocks, count, n_times);
    int64_t *most = NEW(arena, int64_t, count);
    for (uint32_t i = 0; i < count; i++) {
        size_t from = (size_t)n_times + blocks[i].first, to = (size_t)n_times + blocks[i].last + 1;
        for (; from < to; from = (from + 1) / 2, to /= 2)
            most[i] = max_i64(most[i], max_i64(tree[from], tree[to - 1]));
    }
    return most;
}

typedef enum Priority { CROWDED_FIRST, LONGEST_FIRST, LARGEST_FIRST, LARGEST_AREA_FIRST } Priority;

static uint32_t *ordered(Arena *arena, const Block *blocks, uint32_t count, const int64_t *pressure,
                         Priority priority) {
    Keyed *keys = NEW_RAW(arena, Keyed, count);
    for (uint32_t i = 0; i < count; i++) {
        int64_t size = blocks[i].size, length = (int64_t)blocks[i].last - blocks[i].first + 1;
        const int64_t by_priority[] = {pressure[i], length, size, sat_mul(size, length)};
        // Blocks of one size go in order of birth: among themselves, that is optimal.
        const int64_t ties[] = {-length, -size, blocks[i].first, -length};
        keys[i] = (Keyed){-by_priority[priority], ties[priority], i};
    }
    return sorted_indices(arena, keys, count);
}

// Keeps the offsets if they beat the best so far. Returns whether the search can stop.
static bool consider(Placement *best, const Block *blocks, uint32_t count, const int64_t *offsets) {
    int64_t size = 0;
    for (uint32_t i = 0; i < count; i++)
        size = max_i64(size, sat_add(offsets[i], blocks[i].size));
    if (best->size < 0 || size < best->size) {
        best->size = size;
        memcpy(best->offsets, offsets, count * sizeof *offsets);
    }
    return best->size - best->lower_bound <= best->lower_bound / 200;
}

Placement place_blocks(Arena *arena, const Block *blocks, uint32_t count) {
    Placement best = {.offsets = NEW(arena, int64_t, count)};
    if (!count)
        return best;
    Arena *scratch = arena_new(arena);
    uint32_t n_times;
    const Block *compact = compress_times(scratch, blocks, count, &n_times);
    int64_t *offsets = NEW(scratch, int64_t, count);
    const int64_t *pressure = pressures(scratch, compact, count, n_times);
    for (uint32_t i = 0; i < count; i++)
        best.lower_bound = max_i64(best.lower_bound, pressure[i]);
    best.size = -1;
    bool done = false;
    for (Priority p = CROWDED_FIRST; p <= LARGEST_AREA_FIRST && !done; p++) {
        Arena *round = arena_new(scratch);
        const uint32_t *order = ordered(round, blocks, count, pressure, p);
        skyline_place(round, compact, count, n_times, order, offsets);
        done = consider(&best, blocks, count, offsets);
        arena_free(round);
    }
    arena_free(scratch);
    return best;
}
