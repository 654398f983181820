// Translation validation: does a rewritten graph behave as the original does?
#pragma once

#include "ir/module.h"

// Compares `before` with `after`, or with the pair `after` and `after_backward` if that is not
// NULL. The graphs share a context, but may be of different modules. Marks are lowered first, never
// trusted. STATUS_FINDING (refuted) and STATUS_UNDECIDED come with diagnostics that say why.
Status equiv_check(const Graph *before, const Graph *after, const Graph *after_backward);
// The same for two files, of which `after` may hold both halves. `backward` may be NULL.
Status equiv_modules(const Module *before, const Module *after, const Module *backward);
