// Shares one memory limit among the graphs of a training step.
//
// Each graph has plans to choose from, and one plan serves all its calls. A step is a list of
// moments. At each, memory holds what the pending calls have saved, the peak of the graph whose
// backward is running, and bytes that no plan changes.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The columns of a plan's row. Its cost is that of all its calls, in any unit.
enum { PLAN_SAVED, PLAN_PEAK, PLAN_COST, PLAN_COLUMNS };
// The columns of a moment's row: the fixed bytes, the running graph or -1, and then for each graph
// the number of its other calls that are pending.
enum { MOMENT_BYTES, MOMENT_RUNNING, MOMENT_PENDING };

typedef struct Sharing {
    size_t n_graphs, n_moments;
    const size_t *first_plan; // graph g has plans first_plan[g] to first_plan[g + 1] - 1, not none
    const int64_t *plans;
    int64_t *moments; // the chosen plans' bytes are added to MOMENT_BYTES
    size_t *chosen;   // by graph: a row of `plans`
} Sharing;

// Chooses cheap plans that meet the limit or, failing that, the lowest peak. Returns the peak.
int64_t share_limit(const Sharing *s, int64_t limit);
