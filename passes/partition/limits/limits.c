// Chooses a plan under --memory-budget, --max-saved and --max-peak.
//
//     default: saves a, b, c, d          --max-peak: saves b, d; the backward runs c again when it
//                                        reaches c's layer, and a when it reaches a's
//
// A limit that the default plan meets changes nothing. Otherwise the plan is the cheapest that fits
// among those on a frontier, which is found without looking at the limit. What is unsafe to
// recompute by default stays unsafe under every limit.
#include "passes/partition/limits/limits.h"

#include "passes/partition/limits/job.h"
#include "passes/partition/limits/offloading.h"
#include "passes/partition/offload.h"
#include "support/arith.h"
#include "support/units.h"

// How many nodes may be built to measure a frontier's points under a model that the search only
// approximates.
enum { MEASURED_NODES = 500000, FEWEST_MEASURED = 12 };
// Of two plans that differ by less than this in memory, the dearer is not worth listing.
#define SIMILAR 0.02
// A point whose peak is the limit divided by this will not be measured to fit.
#define FAR_OVER 0.8
// The search counts as exact if the peak is this many times what it overlooks.
enum { TOLERATED_ERROR = 1000 };

static const SavedCuts *need_cuts(LimitJob *job) {
    if (!job->has_cuts)
        job->cuts = cuts_find(job->arena, job->tasks);
    job->has_cuts = true;
    return &job->cuts;
}

static double total_objective(const LimitJob *job, const Estimate *e) {
    return job_objective(job, e) + job_objective(job, &job->chunking);
}

static bool is_needless(const LimitJob *job, const Estimate *e) {
    if (job->must_fit)
        return (double)e->peak_bytes * FAR_OVER > (double)job->max_peak ||
               (double)e->saved_bytes >
                   (double)job->max_saved + (1 - FAR_OVER) * (double)e->peak_bytes;
    for (const LimitJob *rival = job->rival; rival; rival = rival->rival)
        for (uint32_t i = 0; i < rival->points.count; i++) {
            const Estimate *theirs = &rival->points.items[i].estimate;
            if (theirs->peak_bytes <= e->peak_bytes && theirs->saved_bytes <= e->saved_bytes &&
                total_objective(rival, theirs) <= total_objective(job, e))
                return true;
        }
    return false;
}

// Replaces the search's figures with measured ones, for as many points as can be afforded.
static void measure_points(const LimitJob *job, Points *points) {
    int64_t affordable =
        max_i64(FEWEST_MEASURED, MEASURED_NODES / job->tasks->problem->joint->count);
    for (double tolerance = SIMILAR; points->count > affordable && tolerance < 1;) {
        tolerance *= 1.25;
        points_keep_best(points, tolerance);
    }
    int64_t lowest = NO_LIMIT;
    for (uint32_t i = 0; i < points->count; i++)
        lowest = min_i64(lowest, points->items[i].estimate.peak_bytes);
    bool offloads = offloading_allowed(&job->ctx->options); // any point may then be a start
    uint32_t kept = 0;
    for (uint32_t i = 0; i < points->count; i++) {
        Point point = points->items[i];
        if (!offloads && point.estimate.peak_bytes > lowest && is_needless(job, &point.estimate))
            continue;
        Trial *trial = trial_of_point(job->arena, job->tasks, &point);
        if (!offloads) // those plans are compared with measured ones
            trial->estimate.cost = point.estimate.cost;
        point.estimate = trial->estimate;
        points->items[kept++] = point;
        trial_free(trial);
    }
    points->count = kept;
    points_keep_best(points, 0);
}

// The plans that need less than the default in peak or in saved bytes, the cheapest first.
const Points *job_points(LimitJob *job) {
    if (job->has_points)
        return &job->points;
    job->has_points = true;
    const Estimate *usual = &job->default_plan->estimate;
    Points found = search_peaks(job->arena, job->tasks, need_cuts(job), usual->peak_bytes);
    points_keep_best(&found, SIMILAR);
    bool offloads = offloading_allowed(&job->ctx->options);
    if (job->inexact || offloads)
        measure_points(job, &found);
    if (offloads)
        points_add_offloading(job->arena, job->tasks, need_cuts(job), &found);
    for (uint32_t i = 0; i < found.count; i++) {
        const Estimate *e = &found.items[i].estimate;
        if (e->peak_bytes < usual->peak_bytes || e->saved_bytes < usual->saved_bytes)
            VEC_PUSH(job->arena, job->points, found.items[i]);
    }
    return &job->points;
}

const Point *job_lowest_point(LimitJob *job, int64_t max_saved) {
    const Point *lowest = NULL;
    for (uint32_t i = 0; i < job_points(job)->count; i++) {
        const Point *point = &job->points.items[i];
        if (point->estimate.saved_bytes <= max_saved &&
            (!lowest || point->estimate.peak_bytes < lowest->estimate.peak_bytes))
            lowest = point;
    }
    return lowest;
}

bool job_fits(const LimitJob *job, const Trial *trial) {
    return trial->timeline.saved_bytes <= job->max_saved &&
           trial->timeline.peak_bytes <= job->max_peak;
}

static void release(const LimitJob *job, Trial *trial) {
    if (trial != job->default_plan)
        trial_free(trial);
}

// The cheapest cut that is measured to fit, or else the one that saves least.
static Trial *choose_cut(LimitJob *job) {
    Trial *chosen = job->default_plan;
    const SavedCuts *cuts = need_cuts(job);
    for (int64_t wanted = job->max_saved; cuts->count;) {
        const SavedCut *cut = cuts_within(cuts, wanted);
        Trial *trial = trial_of_cut(job->arena, job->tasks, cut);
        int64_t saved = trial->timeline.saved_bytes;
        bool better = saved < chosen->timeline.saved_bytes;
        release(job, better ? chosen : trial);
        chosen = better ? trial : chosen;
        if (saved <= job->max_saved || cut == &VEC_LAST(*cuts))
            break;
        wanted = max_i64(0, cut->estimate.saved_bytes - (saved - job->max_saved));
    }
    return chosen;
}

// Of two plans that fit, the cheaper. Of two that do not, the nearer.
static bool is_better(const LimitJob *job, const Trial *a, const Trial *b) {
    if (job_fits(job, a) || job_fits(job, b))
        return !job_fits(job, b) ||
               (job_fits(job, a) && compare_costs(&a->estimate, &b->estimate) < 0);
    return a->timeline.saved_bytes <= job->max_saved &&
           (b->timeline.saved_bytes > job->max_saved ||
            a->timeline.peak_bytes < b->timeline.peak_bytes);
}

static Trial *choose(LimitJob *job) {
    Trial *chosen = job->default_plan;
    if (job_fits(job, chosen))
        return chosen;
    if (chosen->timeline.saved_bytes > job->max_saved)
        chosen = choose_cut(job);
    const Point *lowest = job->max_peak == NO_LIMIT ? NULL : job_lowest_point(job, job->max_saved);
    for (uint32_t i = 0; lowest && &job->points.items[i] <= lowest; i++) {
        const Point *point = &job->points.items[i];
        if (point != lowest && (point->estimate.peak_bytes > job->max_peak ||
                                point->estimate.saved_bytes > job->max_saved))
            continue;
        Trial *trial = trial_of_point(job->arena, job->tasks, point);
        bool done = job_fits(job, trial), better = is_better(job, trial, chosen);
        release(job, better ? chosen : trial);
        chosen = better ? trial : chosen;
        if (done)
            break;
    }
    return chosen;
}

const Trial *job_choose(LimitJob *job) {
    job->chosen = job->chosen ? job->chosen : choose(job);
    return job->chosen;
}

// The plan that needs the least of what is limited; NULL if there is none but the default.
static Trial *leanest(LimitJob *job) {
    if (job->max_peak != NO_LIMIT && job_points(job)->count)
        return trial_of_point(job->arena, job->tasks, job_lowest_point(job, NO_LIMIT));
    if (job->max_peak == NO_LIMIT && need_cuts(job)->count)
        return trial_of_cut(job->arena, job->tasks, &VEC_LAST(job->cuts));
    return NULL;
}

static void find_largest_sizes(LimitJob *job, const Trial *chosen) {
    job->plan_sizes = job->largest_sizes = EMPTY_DICT;
    // A budget is a fraction of what is saved at these sizes, so it bounds no other.
    if (option_given(&job->ctx->options, "memory-budget"))
        return;
    MemoryModel model = job->tasks->pricing->memory;
    job->plan_sizes = trial_largest_sizes(chosen, model, job->max_saved, job->max_peak);
    Trial *lean = job->plan_sizes.count ? leanest(job) : NULL;
    Value others =
        lean ? trial_largest_sizes(lean, model, job->max_saved, job->max_peak) : job->plan_sizes;
    trial_free(lean);
    for (uint32_t i = 0; i < job->plan_sizes.count; i++) {
        Str symbol = job->plan_sizes.items[2 * i].text;
        int64_t own = job->plan_sizes.items[2 * i + 1].integer;
        dict_put(job->ctx, &job->largest_sizes, symbol,
                 INT_VALUE(max_i64(own, value_int(dict_get(&others, symbol), 0))));
    }
}

// PyTorch's budget is a fraction of what the default plan saves. It never fails.
static void apply_budget(LimitJob *job, double budget) {
    int64_t default_plan = job->default_plan->timeline.saved_bytes;
    if (budget >= 1) {
        job->max_saved = min_i64(job->max_saved, default_plan);
        return;
    }
    int64_t wanted = (int64_t)(budget * (double)default_plan), least = default_plan;
    const SavedCuts *cuts = need_cuts(job);
    if (cuts->count) {
        Trial *trial = trial_of_cut(job->arena, job->tasks, &VEC_LAST(*cuts));
        least = min_i64(least, trial->timeline.saved_bytes);
        trial_free(trial);
    }
    if (least > wanted && budget > 0)
        diag(&job->ctx->diags, SEVERITY_WARNING, (Place){job->tasks->problem->joint->module->path},
             "budget-exceeded", "the budget allows %s, but the least that is safe to save is %s",
             format_bytes(wanted).text, format_bytes(least).text);
    job->max_saved = min_i64(job->max_saved, max_i64(wanted, least));
}

static void read_limits(LimitJob *job) {
    const Options *options = &job->ctx->options;
    job->max_saved = option_int(options, "max-saved", NO_LIMIT);
    job->max_peak = option_int(options, "max-peak", NO_LIMIT);
    job->reserved = option_int(options, "reserved", 0);
    if (job->max_peak != NO_LIMIT)
        job->max_peak -= job->reserved;
    if (option_given(options, "memory-budget"))
        apply_budget(job, option_number(options, "memory-budget", 1));
}

static Plan plan_copy(Arena *arena, const Problem *problem, Plan plan) {
    plan.saved = NEW_COPY(arena, bool, plan.saved, problem->joint->count);
    U32Vec *lists[] = {&plan.forward, &plan.backward};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        U32Vec *list = lists[i];
        list->items = list->count ? NEW_COPY(arena, NodeId, list->items, list->count) : NULL;
        list->capacity = list->count;
    }
    return plan;
}

static Status meet_limits(LimitJob *job, Arena *arena, Plan *plan, Value *figures) {
    const Trial *chosen = job_choose(job);
    bool met = job_fits(job, chosen);
    find_largest_sizes(job, chosen);
    dict_put(job->ctx, figures, "limit", job_limit_figures(job, chosen, met));
    if (!met)
        job_report_miss(job, chosen);
    *plan = plan_copy(arena, job->tasks->problem, chosen->plan);
    plan->limited = chosen != job->default_plan;
    return met || option_flag(&job->ctx->options, "closest", false) ? STATUS_OK : STATUS_FINDING;
}

// These options do nothing on their own.
static void warn_of_idle_options(Context *ctx) {
    const Options *options = &ctx->options;
    if (option_given(options, "reserved") && !option_given(options, "max-peak"))
        diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "needs-a-limit",
             "--reserved has no effect without --max-peak");
    if (option_given(options, "max-offload") && !option_given(options, "max-peak") &&
        !option_given(options, "offload") && !option_given(options, "frontier") &&
        !option_given(options, "for-inductor"))
        diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "needs-a-limit",
             "--max-offload has no effect without --max-peak or --offload");
    if (option_given(options, "offload") && !option_given(options, "max-offload") &&
        !option_given(options, "for-inductor"))
        diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "needs-a-limit",
             "--offload has no effect without --max-offload");
    if (option_given(options, "recomputable") && !limits_given(options))
        diag(&ctx->diags, SEVERITY_WARNING, NOWHERE, "needs-a-limit",
             "--recomputable has no effect without a limit on memory; --recompute forces a choice");
}

LimitJob *job_new(Arena *arena, const Problem *problem, const Pricing *pricing, const Plan *plan) {
    Tasks *tasks = NEW(arena, Tasks, 1);
    *tasks = tasks_build(arena, problem, pricing);
    Trial *usual = trial_of_plan(arena, tasks, plan);
    int64_t unforeseen = sat_add(tasks_note_in_place(arena, tasks, usual->marked[0]),
                                 tasks_note_in_place(arena, tasks, usual->marked[1]));
    LimitJob job = {arena, problem->joint->ctx, tasks, .default_plan = usual};
    job.inexact = pricing->memory != MEMORY_EAGER || problem->joint->module->subgraphs.count ||
                  unforeseen > usual->timeline.peak_bytes / TOLERATED_ERROR;
    return NEW_COPY(arena, LimitJob, &job, 1);
}

Status limits_plan(Arena *arena, Problem *problem, Plan *plan, Value *figures) {
    Context *ctx = problem->joint->ctx;
    const Options *options = &ctx->options;
    warn_of_idle_options(ctx);
    if (!limits_given(options))
        return STATUS_OK;
    bool by_flops = text_is(option_text(options, "objective", "time"), "flops");
    Pricing pricing = {.objective = by_flops ? OBJECTIVE_FLOPS : OBJECTIVE_TIME,
                       .memory = memory_model_read(options)};
    Status status = cost_model_read(ctx, arena, &pricing.costs);
    if (status != STATUS_OK)
        return status;
    cost_warn_of_unused(&pricing.costs, problem->joint);
    Arena *scratch = arena_new(arena);
    Module *module = problem->joint->module;
    LimitJob *job = job_new(scratch, problem, &pricing, plan);
    read_limits(job);
    Value frontier = NONE_VALUE;
    bool with_frontier = option_flag(options, "frontier", false);
    if (with_frontier) {
        job_points(job);
        frontier = job_frontier_figures(job);
    }
    if (module->may_chunk)
        job = job_with_chunks(arena, job, with_frontier ? &frontier : NULL);
    if (with_frontier)
        dict_put(ctx, &module->figures, "frontier", frontier);
    if (has_limit(options))
        status = meet_limits(job, arena, plan, figures);
    *problem = *job->tasks->problem;
    arena_free(scratch);
    return status;
}
