#include "support/vec.h"

void *vec_grow(Arena *arena, void *items, uint32_t *capacity, size_t size) {
    if (*capacity > UINT32_MAX / 2)
        arena_out_of_memory(arena);
    uint32_t wanted = *capacity ? 2 * *capacity : 8;
    items = arena_grow(arena, items, *capacity * size, wanted * size);
    *capacity = wanted;
    return items;
}
