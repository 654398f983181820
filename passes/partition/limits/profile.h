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
    bool measured, stale;
} ProfileEntry;

typedef struct Profile {
    Arena *arena;
    VEC(ProfileEntry) steps;
    U32Vec unused;
    EntryId root;
} Profile;

// Keys are distinct. The bytes alive during a step that is not `measured` do not count as a peak.
EntryId profile_insert(Profile *profile, uint64_t key, int64_t allocated, bool measured);
void profile_remove(Profile *profile, EntryId id);
void profile_add_freed(Profile *profile, EntryId id, int64_t bytes);
void profile_add_allocated(Profile *profile, EntryId id, int64_t bytes);
void profile_clear(Profile *profile);

// These need at least one measured step.
int64_t profile_peak(Profile *profile);
uint64_t profile_peak_key(Profile *profile); // of the first step that reaches it
// The bytes alive during the step with this key, or at that time if there is none.
int64_t profile_at(Profile *profile, uint64_t key);
