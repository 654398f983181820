#include "passes/partition/limits/trial.h"

#include "passes/partition/limits/in_place.h"
#include "rewrite/lower.h"
#include "support/arith.h"

enum { MOST_SYMBOLS = 8, MOST_GROWTH = 1 << 20 };

static void count_recomputation(Trial *trial, const Tasks *tasks) {
    const Plan *plan = &trial->plan;
    uint32_t *runs = NEW(trial->arena, uint32_t, tasks->problem->joint->count);
    for (uint32_t i = 0; i < plan->forward.count; i++)
        runs[plan->forward.items[i]]++;
    for (uint32_t i = 0; i < plan->backward.count; i++)
        runs[plan->backward.items[i]]++;
    for (TaskId t = 0; t < tasks->boundary; t++)
        if (tasks->of[t].node != NO_NODE && runs[tasks->of[t].node] > 1)
            estimate_add(&trial->estimate, tasks, t, runs[tasks->of[t].node] - 1);
}

static Trial *measure(Arena *arena, const Tasks *tasks, Plan plan) {
    Trial *trial = NEW(arena, Trial, 1);
    *trial = (Trial){arena, plan};
    Arena *scratch = arena_new(arena);
    Graph *halves[2];
    plan_build(scratch, tasks->problem, &plan, &halves[0], &halves[1]);
    MemoryModel model = tasks->pricing->memory;
    for (int i = 0; i < 2; i++) {
        trial->built[i] = halves[i];
        // Inductor's model has writes in place of its own.
        trial->marked[i] = model == MEMORY_EAGER ? half_with_marks(scratch, halves[i]) : halves[i];
    }
    arena_free(scratch);
    trial->timeline =
        memory_timeline(arena, graph_lower(trial->marked[0]), graph_lower(trial->marked[1]), model);
    trial->estimate = (Estimate){trial->timeline.peak_bytes, trial->timeline.saved_bytes};
    count_recomputation(trial, tasks);
    return trial;
}

Trial *trial_of_plan(Arena *parent, const Tasks *tasks, const Plan *plan) {
    return measure(arena_new(parent), tasks, *plan);
}

Trial *trial_of_reruns(Arena *parent, const Tasks *tasks, const Runs *reruns) {
    Arena *arena = arena_new(parent);
    return measure(arena, tasks, plan_of_reruns(arena, tasks, reruns));
}

Trial *trial_of_cut(Arena *parent, const Tasks *tasks, const Cut *cut) {
    Arena *arena = arena_new(parent);
    Runs reruns = reruns_on_demand(arena, tasks, cut_recomputes(arena, tasks, cut));
    return measure(arena, tasks, plan_of_reruns(arena, tasks, &reruns));
}

void trial_free(Trial *trial) {
    if (!trial)
        return;
    const Graph *lowered[] = {trial->timeline.first, trial->timeline.second};
    for (int i = 0; i < 2; i++) {
        if (lowered[i] != trial->marked[i])
            arena_free(lowered[i]->arena);
        if (trial->marked[i] != trial->built[i])
            arena_free(trial->marked[i]->arena);
        arena_free(trial->built[i]->arena);
    }
    arena_free(trial->arena);
}

typedef struct Probe {
    const Trial *trial;
    MemoryModel model;
    int64_t max_saved, max_peak;
} Probe;

static bool fits_at(const Probe *probe, Symbol *symbol, int64_t value) {
    Symbol traced = *symbol;
    symbol->has_hint = true;
    symbol->hint = value;
    Arena *scratch = arena_new(probe->trial->arena);
    const Timeline *own = &probe->trial->timeline;
    Timeline t = memory_timeline(scratch, own->first, own->second, probe->model);
    arena_free(scratch);
    *symbol = traced;
    return t.saved_bytes <= probe->max_saved && t.peak_bytes <= probe->max_peak;
}

// 0 if no value fits, and -1 if all do.
static int64_t largest_value(const Probe *probe, Symbol *symbol) {
    int64_t traced = max_i64(1, symbol->has_hint ? symbol->hint : DIM_DEFAULT_HINT);
    int64_t fitting = 0, too_large = traced;
    for (int64_t growth = 2; fits_at(probe, symbol, too_large); growth *= growth) {
        if (growth > MOST_GROWTH)
            return -1;
        fitting = too_large;
        too_large = sat_mul(too_large, growth);
    }
    while (too_large - fitting > 1) {
        int64_t middle = fitting + (too_large - fitting) / 2;
        if (fits_at(probe, symbol, middle))
            fitting = middle;
        else
            too_large = middle;
    }
    return fitting;
}

Value trial_largest_sizes(const Trial *trial, MemoryModel model, int64_t max_saved,
                          int64_t max_peak) {
    const Graph *forward = trial->built[0];
    Context *ctx = forward->ctx;
    SymbolVec symbols = {0};
    for (NodeId n = 0; n < forward->n_inputs && symbols.count < MOST_SYMBOLS; n++)
        type_collect_symbols(ctx, forward->nodes[n].type, trial->arena, &symbols);
    Probe probe = {trial, model, max_saved, max_peak};
    Value sizes = EMPTY_DICT;
    for (uint32_t i = 0; i < symbols.count && i < MOST_SYMBOLS; i++) {
        int64_t largest = largest_value(&probe, symbols.items[i]);
        if (largest > 0)
            dict_put(ctx, &sizes, symbols.items[i]->name, INT_VALUE(largest));
    }
    return sizes;
}
