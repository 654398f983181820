// The frontier as the report holds it, and as a table and a plot.
//
//     {"objective": "time", "device": "h100", "memory_model": "eager",
//      "forward_flops": ..., "forward_seconds": ...,
//      "default": {"peak_bytes", "saved_bytes", "recomputed_flops", "recomputed_seconds"},
//      "peak":  [{"peak_bytes", "saved_bytes", "recomputed_flops", "recomputed_seconds"}, ...],
//      "saved": [{"saved_bytes", "recomputed_flops", "recomputed_seconds"}, ...],
//      "plans": [as in "peak", ...]}
//
// "peak" is what --max-peak chooses from, and "saved" what --max-saved does. Each falls in memory
// and rises in cost. It starts with the default plan, unless a smaller plan is also cheaper.
// "plans" is what the two together choose from: the default, and then from the cheapest on, each
// plan that no other beats in peak, saved bytes and cost at once.
#pragma once

#include "ir/value.h"

void frontier_write_table(Buf *out, const Value *frontier);
// One <svg> element, fit for a file of its own or for a page.
void frontier_write_svg(Buf *out, const Value *frontier);
