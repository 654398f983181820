// Lays out DOT text and renders it as SVG, through libgvc. That happens in a child process, since
// Graphviz can neither be interrupted nor kept from calling exit.
#pragma once

#include "support/buf.h"

typedef enum LayoutResult { LAYOUT_DONE, LAYOUT_TOO_SLOW, LAYOUT_FAILED } LayoutResult;

// `seconds` limits the child's processor time, so that a busy machine draws the same picture. A
// child that merely waits is ended later, by the clock. `svg` grows only if it is done.
LayoutResult layout_svg(Buf *svg, const char *dot, double seconds);
