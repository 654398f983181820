// Walks one schedule down a ladder of limits. At each rung it lowers the peak to the limit, then
// takes back the reruns that have become needless. Its moves are local, so every few rungs a
// minimum cut that saves as much is fitted to the same limit, and takes over if it is cheaper.
// Then a sample of the cuts is tried, and the ladder is climbed again from the bottom.
#include "passes/partition/limits/search.h"

#include "passes/partition/limits/moves.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

#define FINEST_RUNG 0.008 // of the peak
#define WIDEST_RUNG 0.25

enum {
    BASE_WORK = 24000000,
    WORK_PER_TASK = 400,
    CUTS_WORK = 10000000,
    WORK_PER_CUT_TASK = 100,
    ASCENT_WORK = 6000000,
    MOST_CUTS_TRIED = 64,
    MOST_BEHIND = 4,
    SQUEEZE_WORK = 4000000,
    SQUEEZES = 10,
    RUNGS_PER_RESTART = 8,
    RESCUES = 4, // the restarts that are tried when the walk is stuck
};

typedef struct Search {
    Arena *arena, *scratch;
    const Tasks *tasks;
    const Cuts *cuts;
    Mover *mover;
    Schedule *best, *rival;
    uint64_t budget;
    Points points;
} Search;

static uint64_t work_left(const Search *search) {
    uint64_t done = search->best->work + search->rival->work;
    return done < search->budget ? search->budget - done : 0;
}

static int64_t saved_bytes(const Schedule *s) {
    const Tasks *tasks = s->tasks;
    int64_t bytes = 0;
    for (BufferId b = 0; b < tasks_early_buffers(tasks); b++) {
        const Touches *touches = &s->touches[b];
        if (touch_reads(touches, touch_search(touches, run_of(tasks->boundary, 0))))
            bytes += tasks->buffers[b].bytes;
    }
    return bytes;
}

static void record(Search *search, Schedule *s) {
    Point point = {.reruns = schedule_reruns(search->arena, s),
                   .peak_slot = run_slot(profile_peak_key(&s->profile)),
                   .peak_bytes = profile_peak(&s->profile),
                   .saved_bytes = saved_bytes(s),
                   .cost = s->cost};
    for (TaskId t = 0; t < s->tasks->boundary; t++) {
        const Task *task = &s->tasks->of[t];
        if (!s->reruns[t])
            continue;
        bool ran_at_home = !run_is_rerun(s->touches[task->first_output].items[0].run);
        int64_t extra = s->reruns[t] - !ran_at_home;
        point.flops = sat_add(point.flops, sat_mul(extra, task->flops));
        point.seconds += (double)extra * task->seconds;
    }
    point.rank = s->tasks->pricing->objective == OBJECTIVE_FLOPS ? point.flops : 0;
    s->work += s->tasks->count;
    VEC_PUSH(search->arena, search->points, point);
}

static void load_cut(Search *search, Schedule *s, const Cut *cut) {
    Arena *scratch = arena_new(search->scratch);
    Runs reruns =
        reruns_on_demand(scratch, search->tasks, cut_recomputes(scratch, search->tasks, cut));
    schedule_load(s, &reruns);
    arena_free(scratch);
}

// Brings the schedule as near to the limit as `allowance` work will, and records where it got.
static bool fit(Search *search, Schedule *s, int64_t limit, uint64_t allowance) {
    bool fits = mover_lower(search->mover, s, limit, s->work + allowance);
    int64_t reached = max_i64(limit, profile_peak(&s->profile));
    mover_relax(search->mover, s, reached, s->work + allowance);
    record(search, s);
    return fits;
}

// Fits a cut that saves at most `saved`. It takes over if it beats the present schedule.
static void restart(Search *search, int64_t saved, int64_t limit) {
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

// Spaces the rungs so that the work left lasts to the bottom, if each costs `rung_work`.
static int64_t next_limit(Search *search, int64_t limit, uint64_t rung_work) {
    double floor = fmax((double)final_bytes(search->best) + 1, (double)limit / 4);
    double rungs = (double)work_left(search) / (double)(rung_work + 1);
    double step = log((double)(limit + 1) / floor) / fmax(rungs, 1);
    step = fmin(fmax(step, FINEST_RUNG), WIDEST_RUNG);
    return limit - max_i64(1, (int64_t)((double)limit * step));
}

static bool is_within(Search *search, int64_t limit) {
    return profile_peak(&search->best->profile) <= limit;
}

static void rescue(Search *search, int64_t limit) {
    int64_t saved = saved_bytes(search->best);
    for (int attempt = 0; attempt < RESCUES && !is_within(search, limit); attempt++) {
        restart(search, saved, limit);
        saved = attempt + 2 == RESCUES ? 0 : saved - saved / 3;
    }
}

static void descend(Search *search, int64_t limit) {
    uint64_t rung_work = 100 * (uint64_t)search->tasks->count;
    for (uint32_t rung = 0; limit >= 0 && work_left(search); rung++) {
        uint64_t before = work_left(search);
        if (!fit(search, search->best, limit, before / 4))
            rescue(search, limit);
        else if (rung % RUNGS_PER_RESTART == 0)
            restart(search, saved_bytes(search->best), limit);
        if (!is_within(search, limit))
            return;
        rung_work = (7 * rung_work + before - work_left(search)) / 8;
        // With nothing recomputed there is nothing to take back between here and the peak.
        if (search->best->cost == 0)
            limit = profile_peak(&search->best->profile);
        limit = next_limit(search, limit, rung_work);
    }
}

static int cheapest_first(const void *left, const void *right) {
    const Point *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    if (a->peak_bytes != b->peak_bytes)
        return a->peak_bytes < b->peak_bytes ? -1 : 1;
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
        if (!kept || points->items[i].peak_bytes < points->items[kept - 1].peak_bytes)
            points->items[kept++] = points->items[i];
    points->count = kept;
}

// The walk's moves may pass over a cut that has a low peak as it stands. Under --objective=flops,
// each is first lowered by the moves that cost no FLOPs.
static void try_cut(Search *search, const Cut *cut, uint64_t allowance) {
    Schedule *s = search->rival;
    load_cut(search, s, cut);
    if (cut == &VEC_LAST(*search->cuts))
        mover_lower(search->mover, s, 0, s->work + allowance);
    else if (search->tasks->pricing->objective == OBJECTIVE_FLOPS)
        mover_lower_without_flops(search->mover, s, s->work + allowance);
    fit(search, s, profile_peak(&s->profile), allowance);
}

// A task may run again only so often, and the walk may have spent those runs early. So cuts that
// save ever less than its lowest peak are each lowered as far as they go.
static void squeeze_cuts(Search *search) {
    points_keep_best(&search->points);
    const Cut *tried = NULL;
    int64_t saved = VEC_LAST(search->points).peak_bytes;
    for (int i = 0; i < SQUEEZES && work_left(search); i++, saved -= saved / 4) {
        const Cut *cut = cuts_within(search->cuts, saved);
        if (cut == tried)
            continue;
        tried = cut;
        load_cut(search, search->rival, cut);
        fit(search, search->rival, 0, work_left(search) / 4);
    }
}

// The last cut, and others that are evenly spread in cost.
static void try_cuts(Search *search) {
    const Cuts *cuts = search->cuts;
    bool by_flops = search->tasks->pricing->objective == OBJECTIVE_FLOPS;
    uint64_t allowance = WORK_PER_CUT_TASK * (uint64_t)search->tasks->count;
    try_cut(search, &VEC_LAST(*cuts), 4 * allowance);
    int64_t tries = min_i64(MOST_CUTS_TRIED, 1 + (int64_t)(work_left(search) / allowance));
    int64_t next = 0, gap = VEC_LAST(*cuts).cost / tries;
    for (uint32_t i = 0; i + 1 < cuts->count && work_left(search); i++) {
        const Cut *cut = &cuts->items[i];
        if (cut->cost < next || (by_flops && cut[1].flops == cut->flops))
            continue;
        next = cut->cost + gap;
        try_cut(search, cut, allowance);
    }
}

// Walks back up through the best points so far, taking back reruns as each makes room. It starts
// afresh from a point when it has fallen behind for some rungs.
static void ascend(Search *search) {
    points_keep_best(&search->points);
    Schedule *s = search->best;
    int behind = MOST_BEHIND;
    for (uint32_t i = search->points.count; i-- > 0 && work_left(search);) {
        Point point = search->points.items[i];
        if (behind < MOST_BEHIND) {
            mover_relax(search->mover, s, point.peak_bytes, s->work + work_left(search) / 4);
            record(search, s);
            behind = s->cost <= point.cost ? 0 : behind + 1;
        }
        if (behind == MOST_BEHIND) {
            schedule_load(s, &point.reruns);
            behind = 0;
        }
    }
}

static void grant_work(Search *search, uint64_t work) {
    search->budget = search->best->work + search->rival->work + work;
}

Points search_peaks(Arena *arena, const Tasks *tasks, const Cuts *cuts, int64_t ceiling) {
    if (!cuts->count)
        return (Points){0};
    Arena *scratch = arena_new(arena);
    Search search = {arena,
                     scratch,
                     tasks,
                     cuts,
                     mover_new(scratch, tasks),
                     schedule_new(scratch, tasks),
                     schedule_new(scratch, tasks),
                     BASE_WORK + WORK_PER_TASK * (uint64_t)tasks->count};
    load_cut(&search, search.best, cuts_within(cuts, ceiling));
    descend(&search,
            min_i64(ceiling - 1, tasks->total_bytes + profile_peak(&search.best->profile)));
    grant_work(&search, CUTS_WORK);
    try_cuts(&search);
    grant_work(&search, SQUEEZE_WORK);
    squeeze_cuts(&search);
    grant_work(&search, ASCENT_WORK);
    ascend(&search);
    arena_free(scratch);
    points_keep_best(&search.points);
    return search.points;
}
