// The hashes that stand for values, and fingerprints: residues modulo the prime 2^61 - 1.
#pragma once

#include "support/map.h"
#include "support/vec.h"

typedef uint64_t Fingerprint;
typedef unsigned __int128 Uint128;

#define FINGERPRINT_PRIME ((UINT64_C(1) << 61) - 1)

static inline Fingerprint mod_add(Fingerprint a, Fingerprint b) {
    return a + b >= FINGERPRINT_PRIME ? a + b - FINGERPRINT_PRIME : a + b;
}

static inline Fingerprint mod_sub(Fingerprint a, Fingerprint b) {
    return a >= b ? a - b : a + FINGERPRINT_PRIME - b;
}

static inline Fingerprint mod_mul(Fingerprint a, Fingerprint b) {
    Uint128 product = (Uint128)a * b;
    return mod_add((Fingerprint)product & FINGERPRINT_PRIME, (Fingerprint)(product >> 61));
}

static inline uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

// Unlike hash_mix, it is strong enough to stand for what it hashes.
static inline uint64_t hash_pair(uint64_t a, uint64_t b) {
    return scramble(scramble(a + 0x9E3779B97F4A7C15U) + b);
}

static inline uint64_t hash_triple(uint64_t a, uint64_t b, uint64_t c) {
    return hash_pair(hash_pair(a, b), c);
}

// A residue that has no arithmetic relation to any other.
static inline Fingerprint fingerprint_of(uint64_t hash) {
    return (scramble(hash + 0xD1B54A32D192ED03U) >> 3) % FINGERPRINT_PRIME;
}

// Seeds that keep the hashes of different kinds of thing apart.
typedef enum Salt {
    SALT_SHAPE = 1,
    SALT_STRIDES,
    SALT_ORDER,
    SALT_DENSE,
    SALT_DIM,
    SALT_CONSTANT,
    SALT_INPUT,
    SALT_ATTR,
    SALT_STORAGE,
    SALT_ITEM,
    SALT_VIEW,
    SALT_UNVIEW,
    SALT_MAYBE,
    SALT_CONVERT,
    SALT_BROADCAST,
    SALT_AMBIGUOUS,
    SALT_TOKEN,
    SALT_GENERATOR,
    SALT_SYMBOL,
    SALT_CALL,
    SALT_SUBGRAPH,
    SALT_KERNEL,
    SALT_LAUNCH,
    SALT_SIZE,
    SALT_OVERWRITTEN,
    SALT_FILL,
    SALT_TYPE,
    SALT_CASE,
    SALT_SCALE,
    SALT_SUM,
    SALT_PRODUCT,
    SALT_QUOTIENT,
    SALT_MATMUL,
    SALT_PADDING,
    SALT_PRECISION,
} Salt;

// From hashes to objects.
typedef struct Memo {
    Map index;
    VEC(void *) objects;
} Memo;

static inline void *memo_get(const Memo *memo, uint64_t key) {
    uint32_t index = map_get(&memo->index, key);
    return index == MAP_NONE ? NULL : memo->objects.items[index];
}

static inline void *memo_put(Arena *arena, Memo *memo, uint64_t key, const void *object) {
    map_put(arena, &memo->index, key, memo->objects.count);
    VEC_PUSH(arena, memo->objects, (void *)object);
    return (void *)object;
}
