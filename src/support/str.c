#include "support/str.h"

#include "support/hash.h"

typedef struct StrKey {
    const char *text;
    size_t length;
} StrKey;

static bool same_text(const void *member, const void *key) {
    const StrKey *span = key;
    return str_length(member) == span->length && memcmp(member, span->text, span->length) == 0;
}

Str pool_find(const StrPool *pool, const char *text, size_t length) {
    StrKey span = {length ? text : "", length};
    return set_find(&pool->set, hash_bytes(span.text, length), same_text, &span);
}

Str pool_intern(StrPool *pool, const char *text, size_t length) {
    StrKey span = {length ? text : "", length};
    uint64_t hash = hash_bytes(span.text, length);
    Str found = set_find(&pool->set, hash, same_text, &span);
    if (found)
        return found;
    if (length > UINT32_MAX)
        arena_out_of_memory(pool->arena);
    StrHeader *header = arena_raw(pool->arena, sizeof *header + length + 1, 1);
    *header = (StrHeader){(uint32_t)length, pool->set.count};
    char *copy = memcpy(header + 1, span.text, length);
    copy[length] = '\0';
    set_add(pool->arena, &pool->set, hash, copy);
    return copy;
}

unsigned text_distance(const char *a, const char *b) {
    enum { LONGEST = 64 };
    size_t n = strnlen(a, LONGEST), m = strnlen(b, LONGEST);
    unsigned row[LONGEST + 1];
    for (size_t j = 0; j <= m; j++)
        row[j] = (unsigned)j;
    for (size_t i = 1; i <= n; i++) {
        unsigned diagonal = row[0]++;
        for (size_t j = 1; j <= m; j++) {
            unsigned replace = diagonal + (a[i - 1] != b[j - 1]);
            unsigned skip = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replace < skip ? replace : skip;
        }
    }
    return row[m];
}

const char *text_nearer(const char *wanted, const char *best, const char *candidate) {
    enum { MOST_TYPOS = 2 };
    unsigned least = best ? text_distance(wanted, best) : MOST_TYPOS + 1;
    return text_distance(wanted, candidate) < least ? candidate : best;
}

size_t utf8_length(const char *text, size_t size) {
    const unsigned char *s = (const unsigned char *)text;
    if (s[0] < 0x80)
        return 1;
    size_t length = s[0] < 0xC2 ? 0 : s[0] < 0xE0 ? 2 : s[0] < 0xF0 ? 3 : s[0] < 0xF5 ? 4 : 0;
    if (length == 0 || length > size)
        return 0;
    for (size_t i = 1; i < length; i++)
        if ((s[i] & 0xC0) != 0x80)
            return 0;
    bool overlong = (s[0] == 0xE0 && s[1] < 0xA0) || (s[0] == 0xF0 && s[1] < 0x90);
    bool no_character = (s[0] == 0xED && s[1] >= 0xA0) || (s[0] == 0xF4 && s[1] >= 0x90);
    return overlong || no_character ? 0 : length;
}

size_t utf8_valid_length(const char *text, size_t size) {
    size_t i = 0;
    for (size_t step = 1; i < size && step; i += step) {
        uint64_t words[4] = {0x80};
        if (size - i >= sizeof words)
            memcpy(words, text + i, sizeof words);
        step = !((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080) ? sizeof words
               : !(text[i] & 0x80)                                                 ? 1
                                   : utf8_length(text + i, size - i);
    }
    return i;
}

bool text_listed(const char *list, const char *word, size_t length) {
    for (const char *at = list; length && (at = strchr(at, *word)); at++)
        if ((at == list || at[-1] == ' ') && strcspn(at, " ") == length &&
            !memcmp(at, word, length))
            return true;
    return false;
}
