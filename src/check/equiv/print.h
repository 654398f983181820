// Fingerprints: residues modulo the prime 2^61 - 1.
#pragma once

#include <stdint.h>

typedef uint64_t Print;
typedef unsigned __int128 Wide;

#define PRINT_PRIME ((UINT64_C(1) << 61) - 1)

static inline Print print_add(Print a, Print b) {
    return a + b >= PRINT_PRIME ? a + b - PRINT_PRIME : a + b;
}

static inline Print print_sub(Print a, Print b) {
    return a >= b ? a - b : a + PRINT_PRIME - b;
}

static inline Print print_mul(Print a, Print b) {
    Wide product = (Wide)a * b;
    return print_add((Print)product & PRINT_PRIME, (Print)(product >> 61));
}

static inline uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

// A name for the pair. Unlike hash_mix, it is strong enough to stand for what it hashes.
static inline uint64_t name_pair(uint64_t a, uint64_t b) {
    return scramble(scramble(a + 0x9E3779B97F4A7C15U) + b);
}

static inline uint64_t name_triple(uint64_t a, uint64_t b, uint64_t c) {
    return name_pair(name_pair(a, b), c);
}

// A residue that has no arithmetic relation to any other.
static inline Print print_of_name(uint64_t name) {
    return (scramble(name + 0xD1B54A32D192ED03U) >> 3) % PRINT_PRIME;
}
