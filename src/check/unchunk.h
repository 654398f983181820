// Undoes what the pass `chunk` does, so that the ordinary check can compare the rest.
#pragma once

#include "ir/module.h"

// Reports a `chunked` node of `g` whose body does not treat each row by itself.
Status chunks_check(const Graph *g);
// The graph with each such node's body in its place; `g` itself if it has none.
const Graph *chunks_inline(const Graph *g);

// A loop may take gradients for a tangent of 1, which `after` then multiplies by the real one. This
// gives `before` in the same form, at those of the gradients that are linear in that tangent.
// `after` only suggests which to try, so the result always means what `before` does.
const Graph *chunks_scale_late(const Graph *before, const Graph *after);
