// Growable arrays in an arena. A zeroed one is empty. Pushing may move the items.
#pragma once

#include "support/arena.h"

#include <stdint.h>

#define VEC(T)                                                                                     \
    struct {                                                                                       \
        T *items; /* NOLINT(bugprone-macro-parentheses) */                                         \
        uint32_t count, capacity;                                                                  \
    }

RETURNS_MEMORY void *vec_grow(Arena *arena, void *items, uint32_t *capacity, size_t size);

// Always pass the same arena for one vector. The item must not be read from the vector itself.
#define VEC_PUSH(arena, vec, ...)                                                                  \
    do {                                                                                           \
        if ((vec).count == (vec).capacity)                                                         \
            (vec).items = vec_grow(arena, (void *)(vec).items, &(vec).capacity,                    \
                                   sizeof(__typeof__(*(vec).items)));                              \
        (vec).items[(vec).count] = (__VA_ARGS__);                                                  \
        (vec).count++;                                                                             \
    } while (0)

#define VEC_POP(vec) ((vec).items[--(vec).count])
#define VEC_LAST(vec) ((vec).items[(vec).count - 1])
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef VEC(uint32_t) U32Vec;
