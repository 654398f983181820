#pragma once

#include "check/diff.h"

enum { DIFF_CONTEXT = 2 };

// Writes the differences of two modules and their subgraphs, with `context` unchanged nodes around
// each, or nothing if there are none. Returns the counts over all the graphs.
GraphDiff diff_write(Buf *out, const Module *const modules[2], const char *const titles[2],
                     uint32_t context);
