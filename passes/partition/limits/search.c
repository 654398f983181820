// Finds schedules by local moves (moves.h) from three kinds of start.
//
//   - From the default's peak down, in small steps. At each it recomputes enough to reach the next
//     limit, and takes back the reruns that have become needless. Every few steps a minimum cut
//     that saves as much is fitted to the same limit, and takes over if it is cheaper.
//   - From checkpointed blocks (segments.h), down and up. Moves alone may never get there.
//   - From cuts that save ever less, down, without saving more.
#include "passes/partition/limits/search.h"

#include "passes/partition/limits/moves.h"
#include "passes/partition/limits/segments.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

#define FINEST_STEP 0.008 // of the peak
#define WIDEST_STEP 0.25
#define SIDE_STEP 0.02 // from the other starts

enum {
    BASE_WORK = 24000000,
    WORK_PER_TASK = 400,
    SIDE_WORK = 6000000, // for each of the other two kinds of start
    SIDE_WORK_PER_TASK = 200,
    SEGMENT_STARTS = 3,
    MOST_SEGMENTS = 1024,
    CUT_STARTS = 24,
    STEPS_PER_RESTART = 8,
    RESCUES = 4, // the restarts that are tried when the walk is stuck
};

typedef struct PeakSearch {
    Arena *arena, *scratch;
    const Tasks *tasks;
    TaskBuffer *buffers;       // those of `tasks`, in which a start may forbid saving
    const TaskBuffer *allowed; // the same as they were given
    const SavedCuts *cuts;
    LocalSearch *local;
    Schedule *best, *rival;
    uint64_t budget;
    uint32_t loads;
    Points points;
} PeakSearch;

static uint64_t work_left(const PeakSearch *search) {
    uint64_t done = search->best->work + search->rival->work;
    return done < search->budget ? search->budget - done : 0;
}

static bool is_saved(const Schedule *s, BufferId b) {
    return use_reads(&s->uses[b], use_search(&s->uses[b], run_of(s->tasks->boundary, 0)));
}

static int64_t saved_bytes(const Schedule *s) {
    int64_t bytes = 0;
    for (BufferId b = 0; b < tasks_early_buffers(s->tasks); b++)
        bytes += is_saved(s, b) ? s->tasks->buffers[b].bytes : 0;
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

static void load(PeakSearch *search, Schedule *s, const bool *recomputed) {
    Arena *scratch = arena_new(search->scratch);
    Runs reruns = reruns_on_demand(scratch, search->tasks, recomputed);
    schedule_load(s, &reruns);
    s->load = ++search->loads;
    arena_free(scratch);
}

static void load_cut(PeakSearch *search, Schedule *s, const SavedCut *cut) {
    Arena *scratch = arena_new(search->scratch);
    load(search, s, cut_recomputes(scratch, search->tasks, cut));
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

// Lowers the loaded schedule as far as `allowance` work will. It saves nothing that it did not.
static void descend_saving_no_more(PeakSearch *search, Schedule *s, uint64_t allowance) {
    uint32_t early = tasks_early_buffers(search->tasks);
    for (BufferId b = 0; b < early; b++)
        search->buffers[b].savable &= !search->buffers[b].bytes || is_saved(s, b);
    uint64_t deadline = s->work + allowance;
    for (int64_t limit = profile_peak(&s->profile);
         fit(search, s, limit, allowance) && limit > 0;) {
        int64_t peak = profile_peak(&s->profile);
        // When work runs short, one last step goes to the bottom.
        limit = s->work > deadline ? 0 : peak - max_i64(1, (int64_t)((double)peak * SIDE_STEP));
    }
    for (BufferId b = 0; b < early; b++)
        search->buffers[b].savable = search->allowed[b].savable;
}

// Takes reruns back from the loaded schedule under rising limits.
static void ascend(PeakSearch *search, Schedule *s, int64_t ceiling, uint64_t allowance) {
    uint64_t deadline = s->work + allowance;
    for (int64_t limit = profile_peak(&s->profile); limit < ceiling && s->work < deadline;
         limit += max_i64(1, (int64_t)((double)limit * SIDE_STEP)))
        fit(search, s, limit, allowance);
}

// Tries segments of every size, and goes on from those with the lowest peaks.
static void start_from_segments(PeakSearch *search, int64_t ceiling, uint64_t work) {
    Schedule *s = search->rival;
    struct {
        int64_t bytes, peak;
    } best[SEGMENT_STARTS + 1] = {0};
    Arena *scratch = arena_new(search->scratch);
    int64_t total = search->tasks->total_bytes;
    for (int64_t bytes = total; bytes > total / MOST_SEGMENTS; bytes -= 1 + bytes / 4) {
        load(search, s, segments_recompute(scratch, search->tasks, bytes));
        record(search, s);
        int64_t peak = profile_peak(&s->profile);
        int i = 0;
        while (i < SEGMENT_STARTS && best[i].bytes && best[i].peak < peak)
            i++;
        if (i == SEGMENT_STARTS || (best[i].bytes && best[i].peak == peak))
            continue;
        memmove(&best[i + 1], &best[i], (SEGMENT_STARTS - i) * sizeof *best);
        best[i].bytes = bytes;
        best[i].peak = peak;
    }
    for (int i = 0; i < SEGMENT_STARTS && best[i].bytes; i++) {
        const bool *recomputed = segments_recompute(scratch, search->tasks, best[i].bytes);
        load(search, s, recomputed);
        descend_saving_no_more(search, s, work / SEGMENT_STARTS / 2);
        if (i == 0) {
            fit(search, s, 0, work / 4);
            ascend(search, s, ceiling, work / 2);
        }
    }
    arena_free(scratch);
}

// The cuts are spread evenly in saved bytes, and more densely near the last.
static void start_from_cuts(PeakSearch *search, int64_t ceiling, uint64_t work) {
    const SavedCut *cut = cuts_within(search->cuts, ceiling), *last = &VEC_LAST(*search->cuts);
    int64_t least = last->estimate.saved_bytes, range = cut->estimate.saved_bytes - least;
    const SavedCut *previous = NULL;
    for (int i = CUT_STARTS; i >= 0; i--) {
        double share = (double)i / CUT_STARTS;
        cut = cuts_within(search->cuts, least + (int64_t)((double)range * share * share));
        if (cut == previous)
            continue;
        previous = cut;
        load_cut(search, search->rival, cut);
        descend_saving_no_more(search, search->rival,
                               cut == last ? work / 4 : work / CUT_STARTS / 2);
    }
}

static int cheapest_first(const void *left, const void *right) {
    const Point *a = left, *b = right;
    int order = compare_costs(&a->estimate, &b->estimate);
    if (order)
        return order;
    if (a->estimate.peak_bytes != b->estimate.peak_bytes)
        return a->estimate.peak_bytes < b->estimate.peak_bytes ? -1 : 1;
    if (a->estimate.saved_bytes != b->estimate.saved_bytes)
        return a->estimate.saved_bytes < b->estimate.saved_bytes ? -1 : 1;
    if (a->offload != b->offload)
        return a->offload - b->offload;
    if (a->reruns.count != b->reruns.count)
        return a->reruns.count < b->reruns.count ? -1 : 1;
    for (uint32_t i = 0; i < a->reruns.count; i++)
        if (a->reruns.items[i] != b->reruns.items[i])
            return a->reruns.items[i] < b->reruns.items[i] ? -1 : 1;
    return 0;
}

static bool is_matched(const Estimate *e, const Point *cheaper, uint32_t count, double tolerance) {
    int64_t peak = sat_add(e->peak_bytes, (int64_t)((double)e->peak_bytes * tolerance));
    int64_t saved = sat_add(e->saved_bytes, (int64_t)((double)e->saved_bytes * tolerance));
    for (uint32_t i = count; i-- > 0;)
        if (cheaper[i].estimate.peak_bytes <= peak && cheaper[i].estimate.saved_bytes <= saved)
            return true;
    return false;
}

void points_keep_best(Points *points, double tolerance) {
    if (!points->count)
        return;
    Point *items = points->items;
    qsort(items, points->count, sizeof(Point), cheapest_first);
    uint32_t lowest = 0, leanest = 0, kept = 0;
    for (uint32_t i = 1; i < points->count; i++) {
        const Estimate *e = &items[i].estimate, *lean = &items[leanest].estimate;
        if (e->peak_bytes < items[lowest].estimate.peak_bytes)
            lowest = i;
        if (e->saved_bytes < lean->saved_bytes ||
            (e->saved_bytes == lean->saved_bytes && e->peak_bytes < lean->peak_bytes))
            leanest = i;
    }
    // Plans that are the cheapest for their peak serve --max-peak alone, and stay denser.
    int64_t peak = INT64_MAX;
    for (uint32_t i = 0; i < points->count; i++) {
        const Estimate *e = &items[i].estimate;
        bool lowers = (double)e->peak_bytes * (1 + tolerance / 4) < (double)peak;
        if (lowers || i == lowest || i == leanest || !is_matched(e, items, kept, tolerance)) {
            peak = min_i64(peak, e->peak_bytes);
            items[kept++] = items[i];
        }
    }
    points->count = kept;
}

Points search_peaks(Arena *arena, const Tasks *given, const SavedCuts *cuts, int64_t ceiling) {
    if (!cuts->count)
        return (Points){0};
    Arena *scratch = arena_new(arena);
    Tasks tasks = *given;
    if (tasks.n_buffers)
        tasks.buffers = NEW_COPY(scratch, TaskBuffer, given->buffers, given->n_buffers);
    PeakSearch search = {arena,
                         scratch,
                         &tasks,
                         tasks.buffers,
                         given->buffers,
                         cuts,
                         local_search_new(scratch, &tasks),
                         schedule_new(scratch, &tasks),
                         schedule_new(scratch, &tasks),
                         BASE_WORK + WORK_PER_TASK * (uint64_t)tasks.count};
    load_cut(&search, search.best, cuts_within(cuts, ceiling));
    ceiling = min_i64(ceiling, tasks.total_bytes + profile_peak(&search.best->profile) + 1);
    descend(&search, ceiling - 1);
    uint64_t work = SIDE_WORK + SIDE_WORK_PER_TASK * (uint64_t)tasks.count;
    start_from_segments(&search, ceiling, work);
    start_from_cuts(&search, ceiling, work);
    arena_free(scratch);
    points_keep_best(&search.points, 0);
    return search.points;
}
