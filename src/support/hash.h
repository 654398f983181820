// Hashes for tables, and a 128-bit digest for content keys. Both are xxHash.
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t hash_bytes(const void *data, size_t size);

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    return hash ^ (hash >> 29);
}

static inline uint64_t hash_pointer(uint64_t hash, const void *pointer) {
    return hash_mix(hash, (uintptr_t)pointer);
}

typedef struct Digest {
    uint64_t high, low;
} Digest;

enum { DIGEST_TEXT_SIZE = 33 };

Digest digest_bytes(const void *data, size_t size);
void digest_text(Digest digest, char text[DIGEST_TEXT_SIZE]);
