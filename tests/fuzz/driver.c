// libFuzzer's entry points. The program's name, fuzz-TARGET, chooses the target.
#include "tests/fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);

static const FuzzTarget *target = fuzz_targets;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    while (*argc && target->name && !text_ends(**argv, target->name))
        target++;
    if (!target->name) {
        fputs("this program's name must end in the name of a target\n", stderr);
        exit(2);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Context *ctx = context_new();
    Bytes bytes = {arena_strndup(ctx->arena, (const char *)data, size), size};
    const char *problem = target->run(ctx, bytes);
    if (problem) {
        fprintf(stderr, "broken promise: %s\n", problem);
        abort();
    }
    context_free(ctx);
    return 0;
}

typedef struct Word {
    size_t start, length;
} Word;

// The name or number at or after a random place.
static Word pick_word(const uint8_t *data, size_t size, unsigned *seed) {
    size_t start = (size_t)rand_r(seed) % size, end;
    while (start < size && !char_is_name((char)data[start]))
        start++;
    while (start > 0 && char_is_name((char)data[start - 1]))
        start--;
    for (end = start; end < size && char_is_name((char)data[end]);)
        end++;
    return (Word){start, end - start};
}

// Random bytes seldom get past a parser. Half the time, this swaps one word for another of the
// input's, or a number for an awkward one, which keeps the syntax and changes the graph.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed) {
    static const char *const numbers[] = {
        "0", "1", "2", "3", "-1", "-2", "64", "s0", "4294967296", "9223372036854775807",
    };
    if (size == 0 || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(data, size, limit);
    Word old = pick_word(data, size, &seed), other = pick_word(data, size, &seed);
    char word[64];
    if (old.length && char_is_digit((char)data[old.start]))
        snprintf(word, sizeof word, "%s", numbers[(size_t)rand_r(&seed) % COUNT_OF(numbers)]);
    else
        snprintf(word, sizeof word, "%.*s", (int)other.length, (const char *)data + other.start);
    size_t length = strlen(word), rest = size - old.start - old.length;
    if (size - old.length + length > limit)
        return size;
    memmove(data + old.start + length, data + old.start + old.length, rest);
    memcpy(data + old.start, word, length); // NOLINT(bugprone-not-null-terminated-result)
    return size - old.length + length;
}
