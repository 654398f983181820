// A cache key for a module: a digest of what its graphs compute. docs/kernels.md lists what enters
// it. Names, source lines and indices into a process's side tables do not.
#pragma once

#include "ir/module.h"
#include "support/hash.h"

// Warns of each kind of thing that the module refers to but does not hold, such as the code of a
// kernel in a text dump: the key cannot cover that.
Digest module_identity(const Module *module);
