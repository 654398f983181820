// Hash tables in an arena. A zeroed one is empty. There is no iteration, so output never depends
// on addresses.
#pragma once

#include "support/arena.h"

#include <stdbool.h>
#include <stdint.h>

// From 64-bit keys (integers, or pointers through MAP_KEY) to 32-bit values.
typedef struct Map {
    struct MapEntry *entries;
    uint32_t count, capacity;
} Map;

#define MAP_NONE UINT32_MAX
#define MAP_KEY(pointer) ((uint64_t)(uintptr_t)(pointer))
#define MAP_PAIR(high, low) ((uint64_t)(high) << 32 | (uint32_t)(low))

uint32_t map_get(const Map *map, uint64_t key); // MAP_NONE if absent
void map_put(Arena *arena, Map *map, uint64_t key, uint32_t value);
void map_reserve(Arena *arena, Map *map, uint32_t count); // saves rehashing as it grows
// The value's place, holding MAP_NONE if the key is new. Valid until the next insertion.
uint32_t *map_slot(Arena *arena, Map *map, uint64_t key);

// A set of objects found by content, for interning.
typedef struct Set {
    struct SetEntry *entries;
    uint32_t count, capacity;
} Set;

typedef bool (*SetEqual)(const void *member, const void *key);

const void *set_find(const Set *set, uint64_t hash, SetEqual equal, const void *key);
void set_add(Arena *arena, Set *set, uint64_t hash, const void *member);
