#include "passes/partition/limits/profile.h"

#include "tests/unit/harness.h"
#include "tests/unit/limits/random.h"

enum { KEYS = 64 };

typedef struct Plain {
    EntryId id;
    int64_t allocated, freed;
} Plain;

static bool is_measured(uint32_t key) {
    return key % 3 == 0;
}

static bool agrees(Profile *profile, const Plain *steps) {
    int64_t level = 0, peak = INT64_MIN;
    uint32_t peak_key = 0;
    bool same = true;
    for (uint32_t key = 0; key < KEYS; key++) {
        level += steps[key].allocated;
        same &= profile_at(profile, key) == level;
        if (steps[key].id && is_measured(key) && level > peak) {
            peak = level;
            peak_key = key;
        }
        level -= steps[key].freed;
    }
    return same && profile_peak(profile) == peak && profile_peak_key(profile) == peak_key;
}

Test(profile, agrees_with_a_plain_sum_after_any_changes) {
    Profile profile = {.arena = test_context()->arena};
    profile_clear(&profile);
    Plain steps[KEYS] = {{profile_insert(&profile, 0, 0, true)}};
    uint64_t seed = 4;
    for (int round = 0; round < 20000; round++) {
        uint32_t key = 1 + draw(&seed, KEYS - 1), bytes = draw(&seed, 10);
        if (!steps[key].id) {
            steps[key] = (Plain){profile_insert(&profile, key, bytes, is_measured(key)), bytes};
        } else if (draw(&seed, 2)) {
            profile_add_freed(&profile, steps[key].id, bytes);
            steps[key].freed += bytes;
        } else {
            profile_remove(&profile, steps[key].id);
            steps[key] = (Plain){0};
        }
        if (draw(&seed, 8) == 0)
            cr_assert(agrees(&profile, steps), "round %d", round);
    }
}
