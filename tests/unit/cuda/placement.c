// Buffer placement, against a check of every pair of blocks.
#include "solve/placement.h"
#include "support/arith.h"
#include "tests/unit/harness.h"
#include "tests/unit/limits/random.h"

static Block *random_blocks(uint64_t *state, uint32_t count) {
    Block *blocks = NEW(test_context()->arena, Block, count);
    uint32_t times = 1 + draw(state, 2 * count), longest = 1 + draw(state, times);
    for (uint32_t i = 0; i < count; i++) {
        blocks[i].size = (int64_t)256 * draw(state, 1U << draw(state, 12));
        blocks[i].first = draw(state, times);
        blocks[i].last = blocks[i].first + draw(state, longest);
    }
    return blocks;
}

// Returns the top of the highest block.
static int64_t assert_apart(const Block *blocks, uint32_t count, const int64_t *offsets) {
    int64_t top = 0;
    bool apart = true;
    for (uint32_t i = 0; i < count; i++) {
        top = max_i64(top, offsets[i] + blocks[i].size);
        apart &= offsets[i] >= 0 && offsets[i] % 256 == 0;
        for (uint32_t k = 0; k < i; k++)
            apart &= blocks[i].last < blocks[k].first || blocks[k].last < blocks[i].first ||
                     max_i64(offsets[i], offsets[k]) >=
                         min_i64(offsets[i] + blocks[i].size, offsets[k] + blocks[k].size);
    }
    cr_assert(apart, "blocks that are alive together overlap, or one is misaligned");
    return top;
}

static int64_t most_alive(const Block *blocks, uint32_t count) {
    int64_t most = 0;
    for (uint32_t i = 0; i < count; i++) {
        int64_t alive = 0;
        for (uint32_t k = 0; k < count; k++)
            if (blocks[k].first <= blocks[i].first && blocks[i].first <= blocks[k].last)
                alive += blocks[k].size;
        most = max_i64(most, alive);
    }
    return most;
}

// As the stubs do it at run time.
static int64_t *stacked(const Stacking *s, const Block *blocks, uint32_t count) {
    int64_t *offsets = NEW(test_context()->arena, int64_t, count);
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t k = s->start[i]; k < s->start[i + 1]; k++) {
            uint32_t below = s->order[s->below[k]];
            offsets[s->order[i]] =
                max_i64(offsets[s->order[i]], offsets[below] + blocks[below].size);
        }
    }
    return offsets;
}

Test(placement, keeps_live_blocks_apart_and_knows_its_bound) {
    uint64_t state = 1;
    for (int round = 0; round < 300; round++) {
        uint32_t count = 1 + draw(&state, 80);
        const Block *blocks = random_blocks(&state, count);
        Placement p = place_blocks(test_context()->arena, blocks, count);
        cr_assert_eq(assert_apart(blocks, count, p.offsets), p.size, "round %d", round);
        cr_assert_eq(p.lower_bound, most_alive(blocks, count), "round %d", round);
        cr_assert_leq(p.size, p.lower_bound + p.lower_bound / 4, "round %d", round);
    }
}

Test(placement, a_stacking_holds_at_any_sizes) {
    uint64_t state = 2;
    Arena *arena = test_context()->arena;
    for (int round = 0; round < 300; round++) {
        uint32_t count = 1 + draw(&state, 80);
        Block *blocks = random_blocks(&state, count);
        for (uint32_t i = 0; i < count; i++)
            blocks[i].size += 256;
        Placement p = place_blocks(arena, blocks, count);
        Stacking s = stack_blocks(arena, blocks, count, p.offsets);
        cr_assert_leq(s.start[count], 3 * count);
        cr_assert_leq(assert_apart(blocks, count, stacked(&s, blocks, count)), p.size);
        for (uint32_t i = 0; i < count; i++)
            blocks[i].size = (int64_t)256 * draw(&state, 1000);
        assert_apart(blocks, count, stacked(&s, blocks, count));
    }
}

Test(placement, a_chain_takes_turns_in_two_places) {
    enum { COUNT = 20000 };
    Block *blocks = NEW(test_context()->arena, Block, COUNT);
    for (uint32_t i = 0; i < COUNT; i++)
        blocks[i] = (Block){256, i, i + 1};
    cr_assert_eq(place_blocks(test_context()->arena, blocks, COUNT).size, 512);
}

Test(placement, takes_nothing_and_saturates) {
    const Block vast[] = {{INT64_MAX, 0, 1}, {INT64_MAX, 1, 2}};
    cr_assert_eq(place_blocks(test_context()->arena, vast, 0).size, 0);
    cr_assert_eq(place_blocks(test_context()->arena, vast, 2).size, INT64_MAX);
}
