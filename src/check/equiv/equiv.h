// Translation validation: does a rewritten graph behave as the original does?
#pragma once

#include "ir/module.h"

// Compares `before` with `after`, or with the pair `after` and `after_backward` if that is not
// NULL. The graphs share a context, but may be of different modules. Marks are lowered first, never
// trusted. STATUS_FINDING (refuted) and STATUS_UNDECIDED come with diagnostics that say why.
Status equiv_check(const Graph *before, const Graph *after, const Graph *after_backward);

// In what two equivalent graphs may still differ.
enum {
    UP_TO_ROUNDING = 1 << 0,
    UP_TO_RANDOM = 1 << 1,    // the draws are alike in distribution and use, but are other numbers
    UP_TO_CONSTANTS = 1 << 2, // a number in the rewrite was taken for a constant that a dump omits
};

extern const char *const up_to_words[]; // by bit; ends with NULL

typedef struct EquivVerdict {
    Status status;
    unsigned up_to;
} EquivVerdict;

// The same for two files, of which `after` may hold both halves. `backward` may be NULL. It also
// knows the algebra of Inductor's patterns.
Status equiv_modules(const Module *before, const Module *after, const Module *backward,
                     EquivVerdict *verdict);
// "equivalent up to rounding", "undecided".
const char *verdict_words(Arena *arena, EquivVerdict verdict);
