// A page that shows two modules side by side, for `diff` and `equiv`.
#pragma once

#include "ir/module.h"

typedef struct ComparedModules {
    const Module *before, *after;
    const Module *backward; // if `after` is a forward half from a file of its own; else NULL
    const char *verdict;
} ComparedModules;

// The nodes at which the context's diagnostics point are marked.
void compare_page_write(Buf *out, const ComparedModules *compared);
