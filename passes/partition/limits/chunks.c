// Plans the graph with more and more of it in chunks, and merges the frontiers.
//
// Where the leanest plan so far peaks decides what is tried next: inside a loop, smaller chunks;
// elsewhere, more regions. If smaller chunks gain nothing, more regions take their place. The first
// loops are always tried in two sizes, since they may be the peak under a milder limit. So the
// forms do not depend on the limit, which only says when to stop.
#include "passes/chunk/steps.h"
#include "passes/partition/limits/job.h"
#include "passes/partition/limits/sweep.h"
#include "passes/partition/offload.h"
#include "passes/partition/rules.h"
#include "rewrite/walk.h"
#include "support/arith.h"

#include <stdlib.h>

enum { MOST_FORMS = 7, MOST_FUTILE = 2, LEAST_GAIN = 100 }; // the last is a part of the peak

// NULL if an option names a node that is now inside a loop.
static LimitJob *job_of_form(Arena *arena, const LimitJob *plain, const ChunkSteps *steps) {
    Module *module = steps->regions.graph->module;
    module->main = regions_chunk(plain->arena, &steps->regions, steps->chunk_rows);
    module_find_subgraphs(module);
    Problem *problem = NEW(arena, Problem, 1);
    uint32_t reported = plain->ctx->diags.list.count;
    Status status = problem_build(arena, module->main, problem);
    plain->ctx->diags.list.count = reported;
    module->main = steps->regions.graph;
    if (status != STATUS_OK)
        return NULL;
    Plan plan = plan_default(plain->arena, problem);
    LimitJob *job = job_new(plain->arena, problem, plain->tasks->pricing, &plan);
    job->inexact = plain->inexact; // a loop is one task, whose scratch is known
    job->unchunked = plain->unchunked;
    job->max_saved = plain->max_saved;
    job->max_peak = plain->max_peak;
    job->reserved = plain->reserved;
    job->chunking = (Estimate){.flops = steps->flops, .seconds = steps->seconds};
    return job;
}

static double total_cost(LimitJob *job) {
    return job_objective(job, &job_choose(job)->estimate) + job_objective(job, &job->chunking);
}

// What every plan of the graph as it is must cost, by the moment at which its default plan peaks.
// A chunked form that costs less spares the search for those plans.
static double least_cost(const LimitJob *plain) {
    const Tasks *tasks = plain->tasks;
    const Timeline *t = &plain->default_plan->timeline;
    if (plain->inexact || plain->has_points || offloading_allowed(&plain->ctx->options))
        return 0;
    Str name = timeline_node(t, t->peak_step)->name;
    for (TaskId when = 0; when < tasks->count; when++) {
        const Task *task = &tasks->of[when];
        if (task->required && task->node != NO_NODE &&
            tasks->problem->joint->nodes[task->node].name == name)
            return peak_lower_bound(plain->arena, tasks, when, plain->max_peak);
    }
    return 0;
}

// No plan of `best` that fits costs less than `least`.
static bool is_better(LimitJob *job, LimitJob *best, double least) {
    if (job_fits(job, job_choose(job)) && total_cost(job) < least)
        return true;
    const Trial *ours = job_choose(job), *theirs = job_choose(best);
    if (job_fits(best, theirs))
        return job_fits(job, ours) && total_cost(job) < total_cost(best);
    return ours->timeline.saved_bytes <= max_i64(job->max_saved, theirs->timeline.saved_bytes) &&
           (job_fits(job, ours) || ours->timeline.peak_bytes < theirs->timeline.peak_bytes);
}

// The job's lowest peak. *body is that of the loop in which it lies, or NULL.
static int64_t lowest_peak(LimitJob *job, const Graph **body) {
    const Point *point = job_lowest_point(job, NO_LIMIT);
    Trial *lean = point ? trial_of_point(job->arena, job->tasks, point) : NULL;
    const Timeline *t = &job->default_plan->timeline;
    t = lean && lean->timeline.peak_bytes < t->peak_bytes ? &lean->timeline : t;
    const Graph *half = t->peak_step < t->first->count ? t->first : t->second;
    NodeId id = (NodeId)(timeline_node(t, t->peak_step) - half->nodes);
    Chunked loop;
    *body = chunked_decode(half, id, &loop) ? loop.body : NULL;
    int64_t peak = t->peak_bytes;
    trial_free(lean);
    return peak;
}

typedef struct ListedPlan {
    double cost, peak, saved;
    Value figures;
} ListedPlan;

static ListedPlan listed_plan(const LimitJob *job, Value figures) {
    Estimate e = {.flops = value_int(dict_get(&figures, "recomputed_flops"), 0),
                  .seconds = value_number(dict_get(&figures, "recomputed_seconds"), 0)};
    return (ListedPlan){job_objective(job, &e), value_number(dict_get(&figures, "peak_bytes"), 0),
                        value_number(dict_get(&figures, "saved_bytes"), 0), figures};
}

static int compare_listed(const void *a, const void *b) {
    const ListedPlan *x = a, *y = b;
    double difference = x->cost != y->cost   ? x->cost - y->cost
                        : x->peak != y->peak ? x->peak - y->peak
                                             : x->saved - y->saved;
    return (difference > 0) - (difference < 0);
}

// Adds the job's plans to the frontier's, and drops each that a cheaper one beats.
static void merge_frontier(LimitJob *job, const char *chunks, Value *frontier) {
    Context *ctx = job->ctx;
    job_points(job);
    Value own = job_frontier_figures(job), plans = EMPTY_LIST, by_peak = EMPTY_LIST;
    const Value *known = dict_get(frontier, "plans"), *added = dict_get(&own, "plans");
    uint32_t count = known->count + added->count - 1, kept = 0;
    ListedPlan usual = listed_plan(job, known->items[0]), *all = NEW(job->arena, ListedPlan, count);
    for (uint32_t i = 0; i < count; i++) {
        all[i] = listed_plan(job, i < added->count ? added->items[i]
                                                   : known->items[i - added->count + 1]);
        if (i < added->count) {
            dict_put(ctx, &all[i].figures, "chunked", BOOL_VALUE(true));
            dict_put(ctx, &all[i].figures, "chunks", string_value(ctx, chunks));
        }
    }
    qsort(all, count, sizeof(ListedPlan), compare_listed);
    value_push(ctx, &plans, usual.figures);
    double least = usual.peak;
    for (uint32_t i = 0; i < count; i++) {
        bool beaten = all[i].peak >= usual.peak && all[i].saved >= usual.saved;
        for (uint32_t k = 0; k < kept && !beaten; k++)
            beaten = all[k].peak <= all[i].peak && all[k].saved <= all[i].saved;
        if (beaten)
            continue;
        all[kept++] = all[i];
        value_push(ctx, &plans, all[i].figures);
        if (all[i].peak >= least)
            continue;
        if (!by_peak.count && all[i].cost >= usual.cost)
            value_push(ctx, &by_peak, usual.figures);
        value_push(ctx, &by_peak, all[i].figures);
        least = all[i].peak;
    }
    dict_put(ctx, frontier, "plans", plans);
    if (by_peak.count)
        dict_put(ctx, frontier, "peak", by_peak);
}

// The job of the form that --chunks names, if that meets the limit; or else NULL.
static LimitJob *job_of_named_form(Arena *arena, LimitJob *plain, ChunkSteps steps,
                                   const char *named) {
    LimitJob *job = plain;
    if (!text_is(named, "0")) {
        steps.chunk_rows = NEW(plain->arena, int64_t, steps.regions.list.count);
        job = chunk_steps_go_to(&steps, named) ? job_of_form(arena, plain, &steps) : NULL;
    }
    if (job && job != plain)
        job->must_fit = true;
    return job && job_fits(job, job_choose(job)) ? job : NULL;
}

// The forms that have been tried so far.
typedef struct Forms {
    ChunkSteps steps;
    LimitJob *best, *latest;
    const Graph *body; // of the loop in which the latest has its lowest peak, or NULL
    int64_t lowest;    // of all their peaks
    int count, futile; // the latter: how many in a row have not lowered it
    double least;      // what any plan without chunks costs, while `best` has none
    bool settled;      // no further form could meet the limit at less cost
} Forms;

// Whether the next form's loops alone cost more than the best plan that fits.
static bool is_too_dear(Forms *f) {
    Estimate loops = {.flops = f->steps.flops, .seconds = f->steps.seconds};
    double added = job_objective(f->best, &loops);
    return added >= f->least && job_fits(f->best, job_choose(f->best)) &&
           added >= total_cost(f->best);
}

static void consider(Forms *f, LimitJob *job) {
    job->rival = f->latest;
    f->latest = job;
    if (!f->settled && is_better(job, f->best, f->least)) {
        f->best = job;
        f->least = 0;
    }
    f->settled = f->settled || job_fits(job, job->default_plan);
}

// Decides from the latest form's lowest peak what the next step changes.
static void steer(Forms *f) {
    int64_t peak = lowest_peak(f->latest, &f->body);
    f->futile = peak < f->lowest - f->lowest / LEAST_GAIN ? 0 : f->futile + 1;
    f->lowest = min_i64(f->lowest, peak);
    if (++f->count == 1)
        f->body = f->steps.regions.graph; // it has the nodes of every loop
    else if (f->futile && (f->count == 2 || chunk_steps_unshrink(&f->steps)))
        f->body = NULL;
}

LimitJob *job_with_chunks(Arena *arena, LimitJob *plain, Value *frontier) {
    Forms f = {.best = plain, .latest = plain, .lowest = plain->default_plan->timeline.peak_bytes};
    f.settled = plain->max_peak == NO_LIMIT || job_fits(plain, plain->default_plan);
    if (f.settled && !frontier)
        return plain;
    const Graph *joint = plain->tasks->problem->joint;
    f.steps = chunk_steps_begin(plain->arena, joint, &plain->tasks->pricing->costs,
                                job_forward(plain).seconds / (double)max_i64(1, f.lowest));
    const Region *widest = f.steps.regions.list.items;
    if (widest && widest->refusal)
        plain->unchunked = arena_printf(plain->arena, "%s cannot be chunked: %s",
                                        joint->nodes[widest->matmul].name,
                                        region_refusal(plain->arena, joint, widest));
    const char *name = frontier ? NULL : option_text(&plain->ctx->options, "chunks", NULL);
    LimitJob *named = name ? job_of_named_form(arena, plain, f.steps, name) : NULL;
    if (named)
        return named;
    f.least = widest && !f.settled ? least_cost(plain) : 0;
    while (f.count < MOST_FORMS && f.futile < MOST_FUTILE &&
           chunk_steps_next(&f.steps, f.body, f.lowest)) {
        f.settled = f.settled || is_too_dear(&f);
        LimitJob *job = f.settled && !frontier ? NULL : job_of_form(arena, plain, &f.steps);
        if (!job)
            break;
        consider(&f, job);
        if (frontier)
            merge_frontier(job, chunk_steps_text(&f.steps), frontier);
        else if (f.settled)
            break;
        steer(&f);
    }
    return f.best;
}
