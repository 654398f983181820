#include "passes/partition/limits/cuts.h"

#include "passes/partition/limits/network.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

// A task that is this much of the whole is tried both ways: it leaves a wide gap in the hull.
#define OUTLIER_SHARE 0.03

typedef struct Finder {
    Arena *arena, *scratch;
    const Tasks *tasks;
    uint32_t n_buffers; // those made before the boundary
    int64_t *bytes;
    double *costs;
    Cuts found;
} Finder;

// A task and its place in an order. Tasks that join the cut at one price share a level, and those
// among them that share buffers are a group.
typedef struct Entry {
    TaskId task, group;
    uint32_t level;
    double group_cost;
    double key; // what orders the groups of a level
} Entry;

// Running an unclaimed task in the backward is its only run.
static bool is_extra(const Tasks *tasks, TaskId t) {
    return tasks->of[t].required;
}

static Finder finder_new(Arena *arena, const Tasks *tasks) {
    Finder f = {arena, arena_new(arena), tasks, tasks->of[tasks->boundary].first_output};
    f.bytes = NEW_RAW(f.scratch, int64_t, f.n_buffers);
    f.costs = NEW_RAW(f.scratch, double, tasks->boundary);
    for (BufferId b = 0; b < f.n_buffers; b++)
        f.bytes[b] = tasks->buffers[b].savable ? tasks->buffers[b].bytes : UNSAVABLE;
    for (TaskId t = 0; t < tasks->boundary; t++)
        f.costs[t] = !tasks->of[t].most_reruns ? INFINITY
                     : is_extra(tasks, t)      ? (double)tasks->of[t].cost
                                               : 0;
    return f;
}

// By task: at how many of the prices it is recomputed.
static uint32_t *find_levels(const Finder *f) {
    const Tasks *tasks = f->tasks;
    uint32_t *levels = NEW(f->scratch, uint32_t, tasks->boundary);
    Arena *scratch = arena_new(f->scratch);
    Sweep *sweep = sweep_new(scratch, (SweepInput){tasks, f->bytes, f->costs, tasks->boundary});
    while (sweep_next(sweep))
        for (TaskId t = 0; t < tasks->boundary; t++)
            levels[t] += sweep->cut.sink_side[t];
    arena_free(scratch);
    return levels;
}

static TaskId find_group(TaskId *parent, TaskId t) {
    while (parent[t] != t)
        t = parent[t] = parent[parent[t]];
    return t;
}

static Entry *group_tasks(const Finder *f, const uint32_t *levels, uint32_t *count) {
    const Tasks *tasks = f->tasks;
    TaskId *parent = NEW_RAW(f->scratch, TaskId, tasks->boundary);
    double *cost = NEW(f->scratch, double, tasks->boundary);
    for (TaskId t = 0; t < tasks->boundary; t++) {
        parent[t] = t;
        for (uint32_t i = 0; levels[t] && i < tasks->of[t].n_inputs; i++) {
            TaskId maker = tasks->buffers[task_inputs(tasks, &tasks->of[t])[i]].maker;
            if (levels[maker] == levels[t])
                parent[find_group(parent, maker)] = t;
        }
    }
    Entry *entries = NEW_RAW(f->scratch, Entry, tasks->boundary);
    *count = 0;
    for (TaskId t = 0; t < tasks->boundary; t++)
        if (levels[t]) {
            entries[(*count)++] = (Entry){t, find_group(parent, t), levels[t]};
            cost[find_group(parent, t)] += f->costs[t];
        }
    for (uint32_t i = 0; i < *count; i++)
        entries[i].group_cost = cost[entries[i].group];
    return entries;
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->level != b->level)
        return a->level > b->level ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (a->task < b->task) - (a->task > b->task);
}

// The bytes that are saved as tasks join the recomputed set one by one.
typedef struct Tally {
    const Finder *f;
    bool *used, *remade; // by buffer
    int64_t bytes;
    uint32_t unsavable;
} Tally;

static void tally_count(Tally *tally, BufferId b, int sign) {
    if (tally->f->bytes[b] == UNSAVABLE)
        tally->unsavable += (uint32_t)sign;
    else
        tally->bytes += sign * tally->f->bytes[b];
}

static void tally_run(Tally *tally, const Task *task) {
    for (uint32_t i = 0; i < task->n_inputs; i++) {
        BufferId b = task_inputs(tally->f->tasks, task)[i];
        if (b >= tally->f->n_buffers || tally->used[b])
            continue;
        tally->used[b] = true;
        if (!tally->remade[b])
            tally_count(tally, b, 1);
    }
    for (BufferId b = task->first_output;
         b < task->first_output + task->n_outputs && b < tally->f->n_buffers; b++) {
        tally->remade[b] = true;
        if (tally->used[b])
            tally_count(tally, b, -1);
    }
}

// Records each prefix of the order that saves less than the shorter ones.
static void walk_order(Finder *f, const Entry *entries, uint32_t count) {
    const Tasks *tasks = f->tasks;
    Tally tally = {f, NEW(f->scratch, bool, f->n_buffers), NEW(f->scratch, bool, f->n_buffers)};
    for (TaskId t = tasks->boundary; t < tasks->count; t++)
        tally_run(&tally, &tasks->of[t]);
    TaskId *order = NEW_RAW(f->arena, TaskId, count);
    Cut cut = {.order = order, .saved_bytes = INT64_MAX};
    for (;; cut.length++) {
        if (!tally.unsavable && tally.bytes < cut.saved_bytes) {
            cut.saved_bytes = tally.bytes;
            VEC_PUSH(f->scratch, f->found, cut);
        }
        if (cut.length == count)
            break;
        TaskId t = entries[cut.length].task;
        order[cut.length] = t;
        tally_run(&tally, &tasks->of[t]);
        if (is_extra(tasks, t)) {
            cut.cost += tasks->of[t].cost;
            cut.flops = sat_add(cut.flops, tasks->of[t].flops);
            cut.seconds += tasks->of[t].seconds;
        }
    }
}

// Takes each level's groups early ones first, small ones first, and large ones first. Their
// prefixes have different sums, which together leave only small gaps.
static void walk_hull(Finder *f) {
    uint32_t count;
    Entry *entries = group_tasks(f, find_levels(f), &count);
    static const double directions[] = {0, 1, -1};
    for (size_t d = 0; d < COUNT_OF(directions); d++) {
        for (uint32_t i = 0; i < count; i++)
            entries[i].key = directions[d] * entries[i].group_cost;
        qsort(entries, count, sizeof *entries, compare_entries);
        walk_order(f, entries, count);
    }
}

static TaskId find_outlier(const Finder *f) {
    double total = 0, largest = 0;
    TaskId outlier = NO_TASK;
    for (TaskId t = 0; t < f->tasks->boundary; t++) {
        if (isinf(f->costs[t]))
            continue;
        total += f->costs[t];
        if (f->costs[t] > largest) {
            largest = f->costs[t];
            outlier = t;
        }
    }
    return largest > OUTLIER_SHARE * total ? outlier : NO_TASK;
}

static int cheapest_first(const void *left, const void *right) {
    const Cut *a = *(const Cut *const *)left, *b = *(const Cut *const *)right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    if (a->saved_bytes != b->saved_bytes)
        return a->saved_bytes < b->saved_bytes ? -1 : 1;
    return (a > b) - (a < b);
}

Cuts cuts_find(Arena *arena, const Tasks *tasks) {
    Finder f = finder_new(arena, tasks);
    walk_hull(&f);
    TaskId outlier = find_outlier(&f);
    if (outlier != NO_TASK) {
        f.costs[outlier] = 0;
        walk_hull(&f);
        f.costs[outlier] = INFINITY;
        walk_hull(&f);
    }
    const Cut **sorted = NEW_RAW(f.scratch, const Cut *, f.found.count);
    for (uint32_t i = 0; i < f.found.count; i++)
        sorted[i] = &f.found.items[i];
    qsort((void *)sorted, f.found.count, sizeof *sorted, cheapest_first);
    Cuts cuts = {0};
    for (uint32_t i = 0; i < f.found.count; i++)
        if (!cuts.count || sorted[i]->saved_bytes < VEC_LAST(cuts).saved_bytes)
            VEC_PUSH(arena, cuts, *sorted[i]);
    arena_free(f.scratch);
    return cuts;
}

const Cut *cuts_within(const Cuts *cuts, int64_t bytes) {
    uint32_t low = 0, high = cuts->count - 1;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (cuts->items[middle].saved_bytes <= bytes)
            high = middle;
        else
            low = middle + 1;
    }
    return &cuts->items[low];
}

bool *cut_recomputes(Arena *arena, const Tasks *tasks, const Cut *cut) {
    bool *recomputed = NEW(arena, bool, tasks->count);
    for (uint32_t i = 0; i < cut->length; i++)
        recomputed[cut->order[i]] = true;
    return recomputed;
}

// At any price, a plan's bytes plus price times its cost is at least the minimum cut.
static double lower_bound(Finder *f, TaskId from, int64_t bytes) {
    const Tasks *tasks = f->tasks;
    for (TaskId t = 0; t < tasks->boundary; t++)
        if (!isinf(f->costs[t]) && is_extra(tasks, t))
            f->costs[t] = task_objective(tasks, &tasks->of[t]);
    double bound = 0;
    Sweep *sweep = sweep_new(f->scratch, (SweepInput){tasks, f->bytes, f->costs, from});
    while (sweep_next(sweep))
        bound =
            fmax(bound, ((double)sweep->cut.value / sweep->scale - (double)bytes) / sweep->price);
    arena_free(f->scratch);
    return bound;
}

double saved_lower_bound(Arena *arena, const Tasks *tasks, int64_t bytes) {
    Finder f = finder_new(arena, tasks);
    return lower_bound(&f, tasks->boundary, bytes);
}

double peak_lower_bound(Arena *arena, const Tasks *tasks, TaskId when, int64_t bytes) {
    Finder f = finder_new(arena, tasks);
    bool *held = NEW(f.scratch, bool, tasks->n_buffers); // whatever the plan
    const Task *running = &tasks->of[when];
    for (TaskId t = when; t < tasks->count; t++)
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++) {
            BufferId b = task_inputs(tasks, &tasks->of[t])[i];
            held[b] |= t == when || (b >= f.n_buffers && tasks->buffers[b].maker < when);
        }
    for (BufferId b = 0; b < running->first_output + running->n_outputs; b++) {
        const Buffer *buffer = &tasks->buffers[b];
        bool always = held[b] || buffer->returned || buffer->maker == when;
        if (always)
            bytes -= buffer->bytes;
        if (b < f.n_buffers && (always || when > tasks->boundary))
            f.bytes[b] = always ? 0 : buffer->bytes;
    }
    return lower_bound(&f, when, bytes);
}
