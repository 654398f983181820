#pragma once

#include "ir/module.h"

// Removes source lines, paths, names from the program, the elements of constants and the code of
// kernels. It edits the graphs in place, so it is for readers only.
void module_strip(Module *module);
