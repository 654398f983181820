/* One memory limit for a training step that runs several graphs, or one graph several times. */
#ifndef GRAPHOPT_STEP_H
#define GRAPHOPT_STEP_H

#include "graphopt/graphopt.h"

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Chooses a plan for each graph, so that the step is cheap and meets the limit or, failing that,
 * has the lowest peak. Returns that peak.
 *
 * plans       Rows of saved bytes, peak bytes and the cost of all calls, from "frontier.plans" of
 *             each graph's report. Graph g has rows first_plan[g] to first_plan[g + 1] - 1.
 * moments     Rows of 2 + n_graphs numbers: the bytes that no plan changes, the graph whose
 *             backward runs or -1, and for each graph how many other calls hold what they saved.
 *             The chosen plans' bytes are added to the first number.
 * chosen      Receives a row of `plans` for each graph. */
GRAPHOPT_API int64_t graphopt_share_limit(int64_t limit, size_t n_graphs, const size_t *first_plan,
                                          const int64_t *plans, size_t n_moments, int64_t *moments,
                                          size_t *chosen);

#ifdef __cplusplus
}
#endif

#endif
