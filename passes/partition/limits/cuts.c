#include "passes/partition/limits/cuts.h"

#include "passes/partition/limits/sweep.h"

#include <math.h>
#include <stdlib.h>

// A task that is this much of the whole is tried both ways: it leaves a wide gap in the hull.
#define OUTLIER_SHARE 0.03

// Before a group that is this much of the whole, later groups are tried in its place.
#define WIDE_GAP_SHARE 0.001
enum { GROUPS_TRIED_AHEAD = 24, LARGEST_GROUP_AHEAD = 256 };

typedef struct CutFinder {
    Arena *arena, *scratch;
    const Tasks *tasks;
    SweepInput input;
    double total_cost; // in the unit of input.costs
    SavedCuts found;
} CutFinder;

// A task and its place in an order. Tasks that join the cut at one price share a level, and those
// among them that share buffers are a group.
typedef struct CutEntry {
    TaskId task, group;
    uint32_t level;
    double group_cost;
    uint32_t group_end, next_unlike; // the positions after its group, and after its group's twins
    double key;                      // what orders the groups of a level
} CutEntry;

// By task: at how many of the prices it is recomputed.
static uint32_t *find_levels(const CutFinder *f) {
    const Tasks *tasks = f->tasks;
    uint32_t *levels = NEW(f->scratch, uint32_t, tasks->boundary);
    Arena *scratch = arena_new(f->scratch);
    Sweep *sweep = sweep_new(scratch, f->input);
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

static CutEntry *group_tasks(const CutFinder *f, const uint32_t *levels, uint32_t *count) {
    const Tasks *tasks = f->tasks;
    TaskId *parent = NEW_RAW(f->scratch, TaskId, tasks->boundary);
    double *cost = NEW(f->scratch, double, tasks->boundary);
    for (TaskId t = 0; t < tasks->boundary; t++) {
        parent[t] = t;
        for (uint32_t i = 0; levels[t] && i < tasks->of[t].n_inputs; i++) {
            TaskId producer = tasks->buffers[task_inputs(tasks, &tasks->of[t])[i]].producer;
            if (levels[producer] == levels[t])
                parent[find_group(parent, producer)] = t;
        }
    }
    CutEntry *entries = NEW_RAW(f->scratch, CutEntry, tasks->boundary);
    *count = 0;
    for (TaskId t = 0; t < tasks->boundary; t++)
        if (levels[t]) {
            entries[(*count)++] = (CutEntry){t, find_group(parent, t), levels[t]};
            cost[find_group(parent, t)] += f->input.costs[t];
        }
    for (uint32_t i = 0; i < *count; i++)
        entries[i].group_cost = cost[entries[i].group];
    return entries;
}

static int compare_entries(const void *left, const void *right) {
    const CutEntry *a = left, *b = right;
    if (a->level != b->level)
        return a->level > b->level ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (a->task < b->task) - (a->task > b->task);
}

// The bytes that are saved, as tasks join and leave the recomputed set.
typedef struct SavedTally {
    const Tasks *tasks;
    uint32_t *readers; // by buffer
    bool *remade;
    uint32_t unsavable; // how many buffers would have to be saved, and cannot
    SavedCut cut;
} SavedTally;

static void tally_buffer(SavedTally *tally, BufferId b, int sign) {
    if (!tally->readers[b] || tally->remade[b])
        return;
    if (tally->tasks->buffers[b].savable)
        tally->cut.estimate.saved_bytes += sign * tally->tasks->buffers[b].bytes;
    else
        tally->unsavable += (uint32_t)sign;
}

// Adds the task for a `sign` of 1, and removes it for -1. Returns whether anything reads it.
static bool tally_task(SavedTally *tally, TaskId t, int sign) {
    const Task *task = &tally->tasks->of[t];
    for (uint32_t i = 0; i < task->n_inputs; i++) {
        BufferId b = task_inputs(tally->tasks, task)[i];
        if (b >= tasks_early_buffers(tally->tasks))
            continue;
        tally_buffer(tally, b, -1);
        tally->readers[b] += (uint32_t)sign;
        tally_buffer(tally, b, 1);
    }
    if (t >= tally->tasks->boundary)
        return true;
    bool is_read = false;
    for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++) {
        tally_buffer(tally, b, -1);
        tally->remade[b] = sign > 0;
        tally_buffer(tally, b, 1);
        is_read |= tally->readers[b] > 0;
    }
    if (sign > 0 && task->required)
        estimate_add(&tally->cut.estimate, tally->tasks, t, 1);
    return is_read;
}

// Records the present prefix with one later group, the entries from `from` to `to` - 1.
static void try_ahead(CutFinder *f, SavedTally *tally, uint32_t from, uint32_t to) {
    SavedCut prefix = tally->cut;
    bool all_read = true;
    for (uint32_t i = from; i < to; i++)
        all_read &= tally_task(tally, prefix.order[i], 1);
    tally->cut.ahead = from;
    tally->cut.n_ahead = to - from;
    if (all_read && !tally->unsavable &&
        tally->cut.estimate.saved_bytes < prefix.estimate.saved_bytes)
        VEC_PUSH(f->scratch, f->found, tally->cut);
    for (uint32_t i = from; i < to; i++)
        tally_task(tally, prefix.order[i], -1);
    tally->cut = prefix;
}

// Tries the groups that come next, one of each cost: twins would add nothing.
static void fill_gap(CutFinder *f, SavedTally *tally, const CutEntry *entries, uint32_t count) {
    uint32_t from = tally->cut.length;
    for (int tried = 0; tried < GROUPS_TRIED_AHEAD; tried++) {
        from = entries[from].next_unlike;
        if (from == count)
            return;
        if (entries[from].group_end - from <= LARGEST_GROUP_AHEAD)
            try_ahead(f, tally, from, entries[from].group_end);
    }
}

static void link_groups(CutEntry *entries, uint32_t count) {
    for (uint32_t i = count; i-- > 0;) {
        const CutEntry *next = i + 1 < count ? &entries[i + 1] : NULL;
        bool alike =
            next && next->level == entries[i].level && next->group_cost == entries[i].group_cost;
        entries[i].group_end = next && next->group == entries[i].group ? next->group_end : i + 1;
        entries[i].next_unlike = alike ? next->next_unlike : i + 1;
    }
}

// Records each prefix of the order that saves less than the shorter ones.
static void walk_order(CutFinder *f, CutEntry *entries, uint32_t count) {
    const Tasks *tasks = f->tasks;
    TaskId *order = NEW_RAW(f->arena, TaskId, count);
    for (uint32_t i = 0; i < count; i++)
        order[i] = entries[i].task;
    link_groups(entries, count);
    Arena *scratch = arena_new(f->scratch);
    SavedTally tally = {tasks, NEW(scratch, uint32_t, tasks->n_buffers),
                        NEW(scratch, bool, tasks->n_buffers), .cut = {order}};
    for (TaskId t = tasks->boundary; t < tasks->count; t++)
        tally_task(&tally, t, 1);
    for (int64_t least = INT64_MAX;; tally.cut.length++) {
        uint32_t i = tally.cut.length;
        if (!tally.unsavable && tally.cut.estimate.saved_bytes < least) {
            least = tally.cut.estimate.saved_bytes;
            VEC_PUSH(f->scratch, f->found, tally.cut);
        }
        if (i == count)
            break;
        if ((i == 0 || entries[i - 1].group_end == i) &&
            entries[i].group_cost > WIDE_GAP_SHARE * f->total_cost)
            fill_gap(f, &tally, entries, count);
        tally_task(&tally, order[i], 1);
    }
    arena_free(scratch);
}

// Takes each level's groups small ones first, and large ones first. The prefixes have different
// sums, which together leave only small gaps.
static void walk_hull(CutFinder *f) {
    uint32_t count;
    CutEntry *entries = group_tasks(f, find_levels(f), &count);
    static const double directions[] = {1, -1};
    for (size_t d = 0; d < COUNT_OF(directions); d++) {
        for (uint32_t i = 0; i < count; i++)
            entries[i].key = directions[d] * entries[i].group_cost;
        qsort(entries, count, sizeof *entries, compare_entries);
        walk_order(f, entries, count);
    }
}

static void walk_hulls(CutFinder *f, bool break_ties) {
    f->input = sweep_input(f->scratch, f->tasks, break_ties);
    double *costs = f->input.costs;
    TaskId dearest = NO_TASK;
    f->total_cost = 0;
    for (TaskId t = 0; t < f->tasks->boundary; t++) {
        if (isinf(costs[t]))
            continue;
        f->total_cost += costs[t];
        if (dearest == NO_TASK || costs[t] > costs[dearest])
            dearest = t;
    }
    walk_hull(f);
    if (dearest != NO_TASK && costs[dearest] > OUTLIER_SHARE * f->total_cost) {
        costs[dearest] = 0;
        walk_hull(f);
        costs[dearest] = INFINITY;
        walk_hull(f);
    }
}

static int cheapest_first(const void *left, const void *right) {
    const SavedCut *a = left, *b = right;
    int order = compare_costs(&a->estimate, &b->estimate);
    if (order == 0 && a->estimate.saved_bytes != b->estimate.saved_bytes)
        return a->estimate.saved_bytes < b->estimate.saved_bytes ? -1 : 1;
    return order ? order : (a->serial > b->serial) - (a->serial < b->serial);
}

SavedCuts cuts_find(Arena *arena, const Tasks *tasks) {
    CutFinder f = {arena, arena_new(arena), tasks};
    walk_hulls(&f, true);
    // For the very least bytes at each count of FLOPs, traffic must count for nothing at all.
    if (tasks->pricing->objective == OBJECTIVE_FLOPS)
        walk_hulls(&f, false);
    for (uint32_t i = 0; i < f.found.count; i++)
        f.found.items[i].serial = i;
    if (f.found.count)
        qsort(f.found.items, f.found.count, sizeof(SavedCut), cheapest_first);
    SavedCuts cuts = {0};
    for (uint32_t i = 0; i < f.found.count; i++)
        if (!cuts.count ||
            f.found.items[i].estimate.saved_bytes < VEC_LAST(cuts).estimate.saved_bytes)
            VEC_PUSH(arena, cuts, f.found.items[i]);
    arena_free(f.scratch);
    return cuts;
}

const SavedCut *cuts_within(const SavedCuts *cuts, int64_t bytes) {
    uint32_t low = 0, high = cuts->count - 1;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (cuts->items[middle].estimate.saved_bytes <= bytes)
            high = middle;
        else
            low = middle + 1;
    }
    return &cuts->items[low];
}

bool *cut_recomputes(Arena *arena, const Tasks *tasks, const SavedCut *cut) {
    bool *recomputed = NEW(arena, bool, tasks->count);
    for (uint32_t i = 0; i < cut->length; i++)
        recomputed[cut->order[i]] = true;
    for (uint32_t i = 0; i < cut->n_ahead; i++)
        recomputed[cut->order[cut->ahead + i]] = true;
    return recomputed;
}
