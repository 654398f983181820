// Fills in the types that a dump omits. What the dump states is never changed.
#pragma once

#include "ir/module.h"

// Edits the module's graphs in place, so it is for readers only. They must have been verified.
// Each assumption is noted once at `place`, with the option that overrides it.
void infer_module(Module *module, Place place);
