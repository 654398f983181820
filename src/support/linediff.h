// The difference between two texts, line by line.
#pragma once

#include "support/buf.h"
#include "support/vec.h"

#include <stdbool.h>

typedef struct DiffLine {
    char kind; // ' ' in both, '-' only in the first, '+' only in the second
    const char *text;
    uint32_t length; // without the newline
} DiffLine;

typedef VEC(DiffLine) DiffLines;

// Every line of both texts, in order. The lines point into the texts. Time is near-linear: lines
// that occur once in each text anchor the match, as in a patience diff.
DiffLines linediff(Arena *arena, const char *before, const char *after);
// Appends the hunks of a unified diff, with no file header. Returns whether the texts differ.
bool linediff_write(Buf *out, const char *before, const char *after, uint32_t context);
