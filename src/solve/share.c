// Starts from the lowest peak, and then spends what the limit leaves on the changes of plan that
// save most cost for a byte. For one graph that is exact; for several it is a greedy knapsack.
#include "solve/share.h"

#include "support/arith.h"

#include <stdbool.h>

static const int64_t *plan_at(const Sharing *s, size_t row) {
    return &s->plans[row * PLAN_COLUMNS];
}

static int64_t *moment_at(const Sharing *s, size_t row) {
    return &s->moments[row * (MOMENT_PENDING + s->n_graphs)];
}

static int64_t bytes_at(const int64_t *moment, size_t graph, const int64_t *plan) {
    return moment[MOMENT_PENDING + graph] * plan[PLAN_SAVED] +
           (moment[MOMENT_RUNNING] == (int64_t)graph ? plan[PLAN_PEAK] : 0);
}

typedef struct Change {
    size_t graph, row;
    int64_t peak;  // of the step
    int64_t total; // by how much the moments grow, all together
} Change;

static Change consider(const Sharing *s, size_t graph, size_t row) {
    Change change = {graph, row, .peak = 0};
    for (size_t i = 0; i < s->n_moments; i++) {
        const int64_t *moment = moment_at(s, i);
        int64_t growth = bytes_at(moment, graph, plan_at(s, row)) -
                         bytes_at(moment, graph, plan_at(s, s->chosen[graph]));
        change.peak = max_i64(change.peak, moment[MOMENT_BYTES] + growth);
        change.total += growth;
    }
    return change;
}

static void add_plan(const Sharing *s, size_t graph, int sign) {
    for (size_t i = 0; i < s->n_moments; i++) {
        int64_t *moment = moment_at(s, i);
        moment[MOMENT_BYTES] += sign * bytes_at(moment, graph, plan_at(s, s->chosen[graph]));
    }
}

static void apply(const Sharing *s, const Change *change) {
    add_plan(s, change->graph, -1);
    s->chosen[change->graph] = change->row;
    add_plan(s, change->graph, 1);
}

// Among equal peaks it takes the fewest bytes elsewhere, which makes room for another graph's turn.
static int64_t reach_lowest(const Sharing *s) {
    int64_t peak = 0;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t g = 0; g < s->n_graphs; g++) {
            Change best = consider(s, g, s->chosen[g]);
            for (size_t row = s->first_plan[g]; row < s->first_plan[g + 1]; row++) {
                Change next = consider(s, g, row);
                if (next.peak < best.peak || (next.peak == best.peak && next.total < best.total))
                    best = next;
            }
            changed |= best.row != s->chosen[g];
            apply(s, &best);
            peak = best.peak;
        }
    }
    return peak;
}

int64_t share_limit(const Sharing *s, int64_t limit) {
    for (size_t g = 0; g < s->n_graphs; g++) {
        s->chosen[g] = s->first_plan[g];
        add_plan(s, g, 1);
    }
    int64_t peak = reach_lowest(s);
    limit = max_i64(limit, peak);
    for (;;) {
        Change best = {0};
        double best_rate = 0;
        for (size_t g = 0; g < s->n_graphs; g++)
            for (size_t row = s->first_plan[g]; row < s->first_plan[g + 1]; row++) {
                int64_t gain = plan_at(s, s->chosen[g])[PLAN_COST] - plan_at(s, row)[PLAN_COST];
                if (gain <= 0)
                    continue;
                Change next = consider(s, g, row);
                double rate = (double)gain / (double)max_i64(1, next.total);
                if (next.peak <= limit && rate > best_rate)
                    best = next, best_rate = rate;
            }
        if (best_rate == 0)
            return peak;
        apply(s, &best);
        peak = best.peak;
    }
}
