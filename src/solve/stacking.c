// Which blocks rest on which: paints the blocks onto the time axis from the bottom up, and notes
// what each one covers.
#include "solve/placement.h"

#include <stdbool.h>

#define NOBODY UINT32_MAX

// Runs of one colour, each named by its first time. Time 0 always starts one.
typedef struct Canvas {
    uint32_t *next, *colour;
    uint64_t *starts, *words; // a bit per run, and a bit per word of those that is not 0
} Canvas;

static void mark(Canvas *c, uint32_t time, bool on) {
    uint64_t bit = 1ULL << time % 64, word = 1ULL << time / 64 % 64;
    c->starts[time / 64] = on ? c->starts[time / 64] | bit : c->starts[time / 64] & ~bit;
    uint64_t *summary = &c->words[time / 4096];
    *summary = c->starts[time / 64] ? *summary | word : *summary & ~word;
}

static uint32_t highest_bit(uint64_t word) {
    return 63 - (uint32_t)__builtin_clzll(word);
}

static uint32_t run_at(const Canvas *c, uint32_t time) {
    uint32_t word = time / 64, group = word / 64;
    uint64_t bits = c->starts[word] & (UINT64_MAX >> (63 - time % 64));
    if (!bits) {
        uint64_t words = c->words[group] & ((1ULL << word % 64) - 1);
        while (!words)
            words = c->words[--group];
        word = group * 64 + highest_bit(words);
        bits = c->starts[word];
    }
    return word * 64 + highest_bit(bits);
}

static void cut(Canvas *c, uint32_t time) {
    uint32_t run = run_at(c, time);
    if (run == time)
        return;
    c->colour[time] = c->colour[run];
    c->next[time] = c->next[run];
    c->next[run] = time;
    mark(c, time, true);
}

Stacking stack_blocks(Arena *arena, const Block *blocks, uint32_t count, const int64_t *offsets) {
    Arena *scratch = arena_new(arena);
    Keyed *keys = NEW_RAW(scratch, Keyed, count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = (Keyed){offsets[i], blocks[i].size, i};
    Stacking stacking = {.order = sorted_indices(arena, keys, count),
                         .start = NEW(arena, uint32_t, (size_t)count + 1),
                         .below = NEW(arena, uint32_t, (size_t)3 * count)};
    uint32_t n_times, edges = 0;
    blocks = compress_times(scratch, blocks, count, &n_times);
    Canvas c = {.next = NEW(scratch, uint32_t, (size_t)n_times + 1),
                .colour = NEW(scratch, uint32_t, (size_t)n_times + 1),
                .starts = NEW(scratch, uint64_t, n_times / 64 + 1),
                .words = NEW(scratch, uint64_t, n_times / 4096 + 1)};
    c.next[0] = n_times + 1;
    c.colour[0] = NOBODY;
    mark(&c, 0, true);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t first = blocks[stacking.order[i]].first, end = blocks[stacking.order[i]].last + 1;
        cut(&c, first);
        cut(&c, end);
        for (uint32_t run = first; run != end; run = c.next[run]) {
            if (c.colour[run] != NOBODY)
                stacking.below[edges++] = c.colour[run];
            mark(&c, run, run == first);
        }
        c.next[first] = end;
        c.colour[first] = i;
        stacking.start[i + 1] = edges;
    }
    arena_free(scratch);
    return stacking;
}
