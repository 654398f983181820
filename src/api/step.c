#include "graphopt/step.h"

#include "solve/share.h"

int64_t graphopt_share_limit(int64_t limit, size_t n_graphs, const size_t *first_plan,
                             const int64_t *plans, size_t n_moments, int64_t *moments,
                             size_t *chosen) {
    return share_limit(&(Sharing){n_graphs, n_moments, first_plan, plans, moments, chosen}, limit);
}
