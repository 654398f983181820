// Open addressing with linear probing, at most half full.
#include "support/map.h"

#include "support/hash.h"

typedef struct MapEntry {
    uint64_t key;
    uint32_t value;
    bool used;
} MapEntry;

typedef struct SetEntry {
    uint64_t hash;
    const void *member;
} SetEntry;

static uint32_t next_capacity(Arena *arena, uint32_t capacity) {
    if (capacity > UINT32_MAX / 4)
        arena_out_of_memory(arena);
    // Outgrown tables stay in the arena, so small ones grow in large steps.
    return capacity == 0 ? 16 : capacity < (1 << 14) ? 4 * capacity : 2 * capacity;
}

static uint32_t home(uint64_t key, uint32_t capacity) {
    return (uint32_t)(hash_mix(hash_mix(0, key), 0) >> 20) & (capacity - 1);
}

static MapEntry *probe(const Map *map, uint64_t key) {
    uint32_t i = home(key, map->capacity);
    while (map->entries[i].used && map->entries[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->entries[i];
}

uint32_t map_get(const Map *map, uint64_t key) {
    if (!map->count)
        return MAP_NONE;
    const MapEntry *entry = probe(map, key);
    return entry->used ? entry->value : MAP_NONE;
}

static void resize(Arena *arena, Map *map, uint32_t capacity) {
    Map grown = {NEW(arena, MapEntry, capacity), map->count, capacity};
    for (uint32_t i = 0; i < map->capacity; i++)
        if (map->entries[i].used)
            *probe(&grown, map->entries[i].key) = map->entries[i];
    *map = grown;
}

void map_reserve(Arena *arena, Map *map, uint32_t count) {
    uint32_t capacity = 16;
    while (capacity / 2 <= count && capacity <= UINT32_MAX / 4)
        capacity *= 2;
    if (capacity > map->capacity)
        resize(arena, map, capacity);
}

uint32_t *map_slot(Arena *arena, Map *map, uint64_t key) {
    if (map->count >= map->capacity / 2)
        resize(arena, map, next_capacity(arena, map->capacity));
    MapEntry *entry = probe(map, key);
    if (!entry->used) {
        *entry = (MapEntry){key, MAP_NONE, true};
        map->count++;
    }
    return &entry->value;
}

void map_put(Arena *arena, Map *map, uint64_t key, uint32_t value) {
    *map_slot(arena, map, key) = value;
}

const void *set_find(const Set *set, uint64_t hash, SetEqual equal, const void *key) {
    if (!set->count)
        return NULL;
    for (uint32_t i = home(hash, set->capacity);; i = (i + 1) & (set->capacity - 1)) {
        const SetEntry *entry = &set->entries[i];
        if (!entry->member || (entry->hash == hash && equal(entry->member, key)))
            return entry->member;
    }
}

static void place(Set *set, SetEntry entry) {
    uint32_t i = home(entry.hash, set->capacity);
    while (set->entries[i].member)
        i = (i + 1) & (set->capacity - 1);
    set->entries[i] = entry;
}

void set_add(Arena *arena, Set *set, uint64_t hash, const void *member) {
    if (set->count >= set->capacity / 2) {
        Set grown = {.count = set->count, .capacity = next_capacity(arena, set->capacity)};
        grown.entries = NEW(arena, SetEntry, grown.capacity);
        for (uint32_t i = 0; i < set->capacity; i++)
            if (set->entries[i].member)
                place(&grown, set->entries[i]);
        *set = grown;
    }
    place(set, (SetEntry){hash, member});
    set->count++;
}
