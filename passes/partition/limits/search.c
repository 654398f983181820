// Lowers one schedule's peak in small steps. At each it first recomputes enough to reach the next
// limit, and then takes back the reruns that have become needless. These moves are local, so every
// few steps a minimum cut that saves as much is fitted to the same limit, and takes over if it is
// cheaper.
#include "passes/partition/limits/search.h"

#include "passes/partition/limits/moves.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

#define FINEST_STEP 0.008 // of the peak
#define WIDEST_STEP 0.25

enum {
    BASE_WORK = 24000000,
    WORK_PER_TASK = 400,
    STEPS_PER_RESTART = 8,
    RESCUES = 4, // the restarts that are tried when the walk is stuck
};

typedef struct PeakSearch {
    Arena *arena, *scratch;
    const Tasks *tasks;
    const SavedCuts *cuts;
    LocalSearch *local;
    Schedule *best, *rival;
    uint64_t budget;
    Points points;
} PeakSearch;

static uint64_t work_left(const PeakSearch *search) {
    uint64_t done = search->best->work + search->rival->work;
    return done < search->budget ? search->budget - done : 0;
}

static int64_t saved_bytes(const Schedule *s) {
    const Tasks *tasks = s->tasks;
    int64_t bytes = 0;
    for (BufferId b = 0; b < tasks_early_buffers(tasks); b++) {
        const BufferUses *uses = &s->uses[b];
        if (use_reads(uses, use_search(uses, run_of(tasks->boundary, 0))))
            bytes += tasks->buffers[b].bytes;
    }
    return bytes;
}

static void record(PeakSearch *search, Schedule *s) {
    Point point = {schedule_reruns(search->arena, s),
                   run_slot(profile_peak_key(&s->profile)),
                   {profile_peak(&s->profile), saved_bytes(s)}};
    for (TaskId t = 0; t < s->tasks->boundary; t++) {
        if (!s->reruns[t])
            continue;
        bool ran_in_forward = !run_is_rerun(s->uses[s->tasks->of[t].first_output].items[0].run);
        estimate_add(&point.estimate, s->tasks, t, s->reruns[t] - !ran_in_forward);
    }
    point.estimate.cost = s->cost;
    s->work += s->tasks->count;
    VEC_PUSH(search->arena, search->points, point);
}

static void load_cut(PeakSearch *search, Schedule *s, const SavedCut *cut) {
    Arena *scratch = arena_new(search->scratch);
    Runs reruns =
        reruns_on_demand(scratch, search->tasks, cut_recomputes(scratch, search->tasks, cut));
    schedule_load(s, &reruns);
    arena_free(scratch);
}

// Brings the schedule as near to the limit as `allowance` work will, and records where it got.
static bool fit(PeakSearch *search, Schedule *s, int64_t limit, uint64_t allowance) {
    bool fits = lower_peak(search->local, s, limit, s->work + allowance);
    int64_t reached = max_i64(limit, profile_peak(&s->profile));
    drop_reruns(search->local, s, reached, s->work + allowance);
    record(search, s);
    return fits;
}

// Fits a cut that saves at most `saved`. It takes over if it beats the present schedule.
static void restart(PeakSearch *search, int64_t saved, int64_t limit) {
    Schedule *rival = search->rival, *best = search->best;
    load_cut(search, rival, cuts_within(search->cuts, saved));
    fit(search, rival, limit, work_left(search) / 8);
    int64_t theirs = max_i64(limit, profile_peak(&rival->profile));
    int64_t ours = max_i64(limit, profile_peak(&best->profile));
    if (theirs < ours || (theirs == ours && rival->cost < best->cost)) {
        search->best = rival;
        search->rival = best;
    }
}

// The gradients and outputs, which no schedule can do without.
static int64_t final_bytes(Schedule *s) {
    TaskId last = s->tasks->count - 1;
    return profile_at(&s->profile, run_of(last, last));
}

// Spaces the steps so that the work left lasts to the bottom, if each costs `step_work`.
static int64_t next_limit(PeakSearch *search, int64_t limit, uint64_t step_work) {
    double floor = fmax((double)final_bytes(search->best) + 1, (double)limit / 4);
    double steps = (double)work_left(search) / (double)(step_work + 1);
    double step = log((double)(limit + 1) / floor) / fmax(steps, 1);
    step = fmin(fmax(step, FINEST_STEP), WIDEST_STEP);
    return limit - max_i64(1, (int64_t)((double)limit * step));
}

static bool is_within(PeakSearch *search, int64_t limit) {
    return profile_peak(&search->best->profile) <= limit;
}

static void rescue(PeakSearch *search, int64_t limit) {
    int64_t saved = saved_bytes(search->best);
    for (int attempt = 0; attempt < RESCUES && !is_within(search, limit); attempt++) {
        restart(search, saved, limit);
        saved = attempt + 2 == RESCUES ? 0 : saved - saved / 3;
    }
}

static void descend(PeakSearch *search, int64_t limit) {
    uint64_t step_work = 100 * (uint64_t)search->tasks->count;
    for (uint32_t step = 0; limit >= 0 && work_left(search); step++) {
        uint64_t before = work_left(search);
        if (!fit(search, search->best, limit, before / 4))
            rescue(search, limit);
        else if (step % STEPS_PER_RESTART == 0)
            restart(search, saved_bytes(search->best), limit);
        if (!is_within(search, limit))
            return;
        step_work = (7 * step_work + before - work_left(search)) / 8;
        // With nothing recomputed there is nothing to take back between here and the peak.
        if (search->best->cost == 0)
            limit = profile_peak(&search->best->profile);
        limit = next_limit(search, limit, step_work);
    }
}

static int cheapest_first(const void *left, const void *right) {
    const Point *a = left, *b = right;
    int order = compare_costs(&a->estimate, &b->estimate);
    if (order)
        return order;
    if (a->estimate.peak_bytes != b->estimate.peak_bytes)
        return a->estimate.peak_bytes < b->estimate.peak_bytes ? -1 : 1;
    if (a->reruns.count != b->reruns.count)
        return a->reruns.count < b->reruns.count ? -1 : 1;
    for (uint32_t i = 0; i < a->reruns.count; i++)
        if (a->reruns.items[i] != b->reruns.items[i])
            return a->reruns.items[i] < b->reruns.items[i] ? -1 : 1;
    return 0;
}

void points_keep_best(Points *points) {
    if (points->count)
        qsort(points->items, points->count, sizeof(Point), cheapest_first);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < points->count; i++)
        if (!kept ||
            points->items[i].estimate.peak_bytes < points->items[kept - 1].estimate.peak_bytes)
            points->items[kept++] = points->items[i];
    points->count = kept;
}

Points search_peaks(Arena *arena, const Tasks *tasks, const SavedCuts *cuts, int64_t ceiling) {
    if (!cuts->count)
        return (Points){0};
    Arena *scratch = arena_new(arena);
    PeakSearch search = {arena,
                         scratch,
                         tasks,
                         cuts,
                         local_search_new(scratch, tasks),
                         schedule_new(scratch, tasks),
                         schedule_new(scratch, tasks),
                         BASE_WORK + WORK_PER_TASK * (uint64_t)tasks->count};
    load_cut(&search, search.best, cuts_within(cuts, ceiling));
    descend(&search,
            min_i64(ceiling - 1, tasks->total_bytes + profile_peak(&search.best->profile)));
    arena_free(scratch);
    points_keep_best(&search.points);
    return search.points;
}
