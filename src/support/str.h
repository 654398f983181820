// Interned strings: equal texts are one pointer, so they compare with ==.
#pragma once

#include "support/map.h"

#include <string.h>

// A NUL-terminated string from a StrPool. NULL stands for "none".
typedef const char *Str;

typedef struct StrPool {
    Arena *arena;
    Set set;
} StrPool;

typedef struct StrHeader {
    uint32_t length, index;
} StrHeader;

Str pool_intern(StrPool *pool, const char *text, size_t length);
Str pool_find(const StrPool *pool, const char *text, size_t length); // NULL if never interned

static inline size_t str_length(Str s) {
    return ((const StrHeader *)(const void *)s - 1)->length;
}

// A dense number below pool->set.count, for side tables keyed by string.
static inline uint32_t str_index(Str s) {
    return ((const StrHeader *)(const void *)s - 1)->index;
}

// The rest work on any C string. text_is accepts NULL.
static inline bool text_is(const char *text, const char *other) {
    return text && strcmp(text, other) == 0;
}

static inline bool text_starts(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool text_ends(const char *text, const char *suffix) {
    size_t n = strlen(text), k = strlen(suffix);
    return n >= k && memcmp(text + n - k, suffix, k) == 0;
}

// The number of single-character edits between two short words, for "did you mean".
unsigned text_distance(const char *a, const char *b);

// Of `best`, which may be NULL, and `candidate`: the one that `wanted` is more likely a typo of.
const char *text_nearer(const char *wanted, const char *best, const char *candidate);

// The length of the UTF-8 character that starts text[0..size), or 0 if it is malformed.
size_t utf8_length(const char *text, size_t size);

// How much of text[0..size) is well-formed UTF-8.
size_t utf8_valid_length(const char *text, size_t size);

// Whether word[0..length) is in `list`, whose words each end in a space.
bool text_listed(const char *list, const char *word, size_t length);

// These do not depend on the locale.
static inline bool char_is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool char_is_name(char c) {
    return char_is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// For qsort, on items that are or start with a `const char *`.
static inline int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}
