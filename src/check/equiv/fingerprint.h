// Fingerprints: residues modulo the prime 2^61 - 1.
#pragma once

#include <stdint.h>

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

// A name for the pair. Unlike hash_mix, it is strong enough to stand for what it hashes.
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
