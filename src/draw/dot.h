// A diagram in Graphviz's language, built and written by libcgraph.
#pragma once

#include "draw/diagram.h"

#define ALL_PANELS UINT32_MAX

// Box N has the name and the SVG id `bN`. A picture that is `bare` has no heading.
void dot_write(Buf *out, const Diagrams *all, uint32_t panel, bool bare);
