// The bytes alive over time, while steps are put in and taken out anywhere. It is a treap ordered
// by key, in which each subtree knows its net change and its highest point. Every operation takes
// logarithmic time.
#pragma once

#include "support/vec.h"

#include <stdbool.h>

typedef uint32_t EntryId; // 0 is none

typedef struct ProfileEntry {
    uint64_t key;
    int64_t allocated, freed; // before it runs, and after
    int64_t sum, highest;     // of its subtree
    EntryId parent, child[2];
    uint32_t priority; // a function of the key, so that the shape does not depend on history
    bool measured, stale;
} ProfileEntry;

typedef struct Profile {
    Arena *arena;
    VEC(ProfileEntry) steps;
    U32Vec unused;
    EntryId root;
    EntryId last; // the step with the highest key, or 0 if that is not known
} Profile;

// Keys are distinct. The bytes alive during a step that is not `measured` do not count as a peak.
EntryId profile_insert(Profile *profile, uint64_t key, int64_t allocated, bool measured);
void profile_remove(Profile *profile, EntryId id);
void profile_clear(Profile *profile);

// Sums are brought up to date only when they are asked for. The ancestors of a stale step are
// stale.
static inline void profile_mark_stale(ProfileEntry *steps, EntryId id) {
    for (; id && !steps[id].stale; id = steps[id].parent)
        steps[id].stale = true;
}

static inline void profile_add_freed(Profile *profile, EntryId id, int64_t bytes) {
    profile->steps.items[id].freed += bytes;
    profile_mark_stale(profile->steps.items, id);
}

static inline void profile_add_allocated(Profile *profile, EntryId id, int64_t bytes) {
    profile->steps.items[id].allocated += bytes;
    profile_mark_stale(profile->steps.items, id);
}

// These need at least one measured step.
int64_t profile_peak(Profile *profile);
uint64_t profile_peak_key(Profile *profile); // of the first step that reaches it
// The bytes alive during the step with this key, or at that time if there is none.
int64_t profile_at(Profile *profile, uint64_t key);
