// What the user is told of a limit: figures, the summary's line, and the error when it is missed.
#include "passes/partition/limits/job.h"

#include "passes/partition/limits/sweep.h"
#include "passes/partition/offload.h"
#include "support/arith.h"
#include "support/units.h"

#include <math.h>

enum { LARGEST_NOTED = 5, MOST_MOMENTS = 8, MOMENT_TASKS = 40000, NOTABLE_RISE = 100 };

static Estimate with_chunking(const LimitJob *job, Estimate e) {
    e.flops = sat_add(e.flops, job->chunking.flops);
    e.seconds += job->chunking.seconds;
    return e;
}

static void put_work(const LimitJob *job, Value *dict, const Estimate *e) {
    Estimate total = with_chunking(job, *e);
    dict_put(job->ctx, dict, "recomputed_flops", INT_VALUE(total.flops));
    dict_put(job->ctx, dict, "recomputed_seconds", FLOAT_VALUE(total.seconds));
    if (e->offloaded_bytes)
        dict_put(job->ctx, dict, "offloaded_bytes", INT_VALUE(e->offloaded_bytes));
    if (e->offloaded_input_bytes)
        dict_put(job->ctx, dict, "offloaded_input_bytes", INT_VALUE(e->offloaded_input_bytes));
}

double job_objective(const LimitJob *job, const Estimate *e) {
    return job->tasks->pricing->objective == OBJECTIVE_FLOPS ? (double)e->flops : e->seconds;
}

Estimate job_forward(const LimitJob *job) {
    Estimate forward = {0};
    for (TaskId t = 0; t < job->tasks->boundary; t++)
        estimate_add(&forward, job->tasks, t, job->tasks->of[t].required);
    return forward;
}

static Value pricing_figures(const LimitJob *job) {
    Context *ctx = job->ctx;
    const Pricing *pricing = job->tasks->pricing;
    const char *objective = pricing->objective == OBJECTIVE_FLOPS ? "flops" : "time";
    Value figures = EMPTY_DICT;
    dict_put(ctx, &figures, "objective", string_value(ctx, objective));
    dict_put(ctx, &figures, "device", string_value(ctx, pricing->costs.device.name));
    dict_put(ctx, &figures, "memory_model", string_value(ctx, memory_model_name(pricing->memory)));
    Estimate forward = job_forward(job);
    dict_put(ctx, &figures, "forward_flops", INT_VALUE(forward.flops));
    dict_put(ctx, &figures, "forward_seconds", FLOAT_VALUE(forward.seconds));
    return figures;
}

static Value point_figures(const LimitJob *job, const Estimate *e, bool with_peak) {
    Context *ctx = job->ctx;
    Value point = EMPTY_DICT;
    if (with_peak)
        dict_put(ctx, &point, "peak_bytes", INT_VALUE(e->peak_bytes));
    dict_put(ctx, &point, "saved_bytes", INT_VALUE(e->saved_bytes));
    put_work(job, &point, e);
    return point;
}

// The plans with a lower peak than the default's, or that save less. The default comes first unless
// one of them is also cheaper.
static Value frontier_points(const LimitJob *job, bool by_peak) {
    const Estimate *usual = &job->default_plan->estimate;
    Value list = EMPTY_LIST;
    int64_t least = by_peak ? usual->peak_bytes : usual->saved_bytes;
    for (uint32_t i = 0; i < (by_peak ? job->points.count : job->cuts.count); i++) {
        const Estimate *e = by_peak ? &job->points.items[i].estimate : &job->cuts.items[i].estimate;
        if ((by_peak ? e->peak_bytes : e->saved_bytes) >= least)
            continue;
        least = by_peak ? e->peak_bytes : e->saved_bytes;
        if (!list.count && job_objective(job, e) >= job_objective(job, usual))
            value_push(job->ctx, &list, point_figures(job, usual, by_peak));
        value_push(job->ctx, &list, point_figures(job, e, by_peak));
    }
    if (!list.count)
        value_push(job->ctx, &list, point_figures(job, usual, by_peak));
    return list;
}

Value job_frontier_figures(const LimitJob *job) {
    Value figures = pricing_figures(job);
    dict_put(job->ctx, &figures, "default", point_figures(job, &job->default_plan->estimate, true));
    dict_put(job->ctx, &figures, "peak", frontier_points(job, true));
    dict_put(job->ctx, &figures, "saved", frontier_points(job, false));
    Value plans = EMPTY_LIST;
    value_push(job->ctx, &plans, point_figures(job, &job->default_plan->estimate, true));
    for (uint32_t i = 0; i < job->points.count; i++)
        value_push(job->ctx, &plans, point_figures(job, &job->points.items[i].estimate, true));
    dict_put(job->ctx, &figures, "plans", plans);
    return figures;
}

// Any moment gives a bound. The telling ones are where the plans around this limit peak.
static double bound_for_peak(const LimitJob *job) {
    const Tasks *tasks = job->tasks;
    double bound = peak_lower_bound(job->arena, tasks, tasks->boundary, job->max_peak);
    bool *tried = NEW(job->arena, bool, tasks->count);
    int64_t left = min_i64(MOST_MOMENTS, 1 + MOMENT_TASKS / tasks->count);
    for (uint32_t i = 0; i < job->points.count && left > 0; i++) {
        const Point *point = &job->points.items[i];
        const Task *task = &tasks->of[point->peak_slot];
        if (point->estimate.peak_bytes > job->max_peak || tried[point->peak_slot] ||
            !task->required || task->fused)
            continue;
        tried[point->peak_slot] = true;
        left--;
        bound = fmax(bound, peak_lower_bound(job->arena, tasks, point->peak_slot, job->max_peak));
    }
    return bound;
}

static double lower_bound(const LimitJob *job, const Trial *chosen) {
    const Tasks *tasks = job->tasks;
    double reached = job_objective(job, &chosen->estimate);
    double bound = 0;
    if (offloading_allowed(&job->ctx->options)) // the bounds know nothing of copies
        reached = 0;
    if (reached > 0 && job->max_saved != NO_LIMIT)
        bound = saved_lower_bound(job->arena, tasks, job->max_saved);
    if (reached > 0 && job->max_peak != NO_LIMIT)
        bound = fmax(bound, bound_for_peak(job));
    return fmin(bound, reached) + job_objective(job, &job->chunking);
}

static void summarize(const LimitJob *job, const Trial *chosen, double bound) {
    Buf *out = &job->tasks->problem->joint->module->summary;
    const Timeline *t = &chosen->timeline;
    buf_puts(out, "limit:");
    if (job->max_saved != NO_LIMIT)
        buf_printf(out, " saves %s of %s;", format_bytes(t->saved_bytes).text,
                   format_bytes(job->max_saved).text);
    if (job->max_peak != NO_LIMIT)
        buf_printf(out, " peaks at %s of %s;", format_bytes(t->peak_bytes).text,
                   format_bytes(job->max_peak).text);
    Estimate total = with_chunking(job, chosen->estimate);
    if (chosen == job->default_plan && job->chunking.seconds == 0)
        buf_puts(out, " the default plan fits\n");
    else if (job->tasks->pricing->objective == OBJECTIVE_FLOPS)
        buf_printf(out, " recomputes %s (lower bound %s)\n", format_flops((double)total.flops).text,
                   format_flops(bound).text);
    else
        buf_printf(out, " recomputes for %s on %s (lower bound %s)\n",
                   format_seconds(total.seconds).text, job->tasks->pricing->costs.device.name,
                   format_seconds(bound).text);
    int64_t usual = job->default_plan->timeline.peak_bytes;
    if (job->max_peak == NO_LIMIT && t->peak_bytes - usual > usual / NOTABLE_RISE)
        buf_printf(out, "limit: the peak is above the default plan's %s; --max-peak limits it\n",
                   format_bytes(usual).text);
}

static void summarize_sizes(const LimitJob *job) {
    Buf *out = &job->tasks->problem->joint->module->summary;
    for (uint32_t i = 0; i < job->plan_sizes.count; i++) {
        Str symbol = job->plan_sizes.items[2 * i].text;
        int64_t own = job->plan_sizes.items[2 * i + 1].integer;
        int64_t most = value_int(dict_get(&job->largest_sizes, symbol), own);
        buf_printf(out, "limit: this plan fits up to %s = %s", symbol, format_count(own).text);
        if (most > own)
            buf_printf(out, ", and one that recomputes more up to %s", format_count(most).text);
        buf_putc(out, '\n');
    }
}

Value job_limit_figures(const LimitJob *job, const Trial *chosen, bool met) {
    Context *ctx = job->ctx;
    const Pricing *pricing = job->tasks->pricing;
    Value figures = pricing_figures(job);
    if (job->max_saved != NO_LIMIT)
        dict_put(ctx, &figures, "max_saved", INT_VALUE(job->max_saved));
    if (job->max_peak != NO_LIMIT) {
        dict_put(ctx, &figures, "max_peak", INT_VALUE(job->max_peak + job->reserved));
        dict_put(ctx, &figures, "reserved", INT_VALUE(job->reserved));
    }
    dict_put(ctx, &figures, "met", BOOL_VALUE(met));
    dict_put(ctx, &figures, "saved_bytes", INT_VALUE(chosen->timeline.saved_bytes));
    dict_put(ctx, &figures, "peak", timeline_peak_figures(&chosen->timeline));
    put_work(job, &figures, &chosen->estimate);
    if (job->largest_sizes.count) {
        dict_put(ctx, &figures, "plan_sizes", job->plan_sizes);
        dict_put(ctx, &figures, "largest_sizes", job->largest_sizes);
    }
    if (!met)
        return figures;
    double bound = lower_bound(job, chosen);
    if (pricing->objective == OBJECTIVE_FLOPS)
        dict_put(ctx, &figures, "lower_bound_flops",
                 INT_VALUE(bound < 0x1p63 ? (int64_t)bound : INT64_MAX));
    else
        dict_put(ctx, &figures, "lower_bound_seconds", FLOAT_VALUE(bound));
    summarize(job, chosen, bound);
    summarize_sizes(job);
    return figures;
}

static void note_alive_at_peak(const LimitJob *job, const Timeline *t) {
    Buf classes = {.arena = job->arena};
    for (MemoryClass kind = 0; kind < MEMORY_CLASSES; kind++)
        if (t->at_peak[kind] || kind == MEMORY_SAVED || kind == MEMORY_GRADIENT ||
            kind == MEMORY_TEMPORARY)
            buf_printf(&classes, "%s%s %s", classes.size ? ", " : "", memory_class_name(kind),
                       format_bytes(t->at_peak[kind]).text);
    const Graph *half = t->peak_step < t->first->count ? t->first : t->second;
    const Node *node = timeline_node(t, t->peak_step);
    node_diag(half, (NodeId)(node - half->nodes), SEVERITY_NOTE, NULL,
              "alive at that plan's peak, at %s in the %s: %s", node->name,
              graph_kind_name(half->kind), buf_text(&classes));
    uint32_t count;
    const Allocation *alive = timeline_alive_at_peak(job->arena, t, &count);
    for (uint32_t i = 0; i < count && i < LARGEST_NOTED; i++) {
        const Node *holder = &alive[i].graph->nodes[alive[i].node];
        node_diag(alive[i].graph, alive[i].node, SEVERITY_NOTE, NULL, "%s: %s, %s (%s)",
                  holder->name, type_brief(job->arena, job->ctx, holder->type),
                  format_bytes(alive[i].bytes).text, memory_class_name(alive[i].kind));
    }
}

// The nearest node, from `id` back along first operands, that no limit may recompute; or NO_NODE.
static NodeId find_obstacle(const Problem *problem, NodeId id) {
    const Node *nodes = problem->joint->nodes;
    while (problem->of[id].ban <= BAN_LAST_FOR_SPEED && nodes[id].n_inputs)
        id = nodes[id].inputs[0];
    Ban ban = problem->of[id].ban;
    return ban > BAN_LAST_FOR_SPEED && ban != BAN_INPUT ? id : NO_NODE;
}

static const char *why_it_stays(const LimitJob *job, NodeId id) {
    const Problem *problem = job->tasks->problem;
    NodeId obstacle = find_obstacle(problem, id);
    if (obstacle == NO_NODE)
        return "recomputing it would mean saving more";
    const char *reason = ban_reason(job->arena, problem, obstacle);
    if (problem->of[obstacle].ban == BAN_OPAQUE)
        reason = arena_printf(job->arena, "%s; --recomputable declares it", reason);
    return obstacle == id
               ? reason
               : arena_printf(job->arena, "it comes from %s, which is not recomputed: %s",
                              problem->joint->nodes[obstacle].name, reason);
}

// Names the largest saved values, and what keeps each from being recomputed.
static void note_saved(const LimitJob *job, const Plan *plan) {
    const Problem *problem = job->tasks->problem;
    const Graph *g = problem->joint;
    bool *noted = NEW(job->arena, bool, g->count);
    for (int i = 0; i < LARGEST_NOTED; i++) {
        NodeId largest = NO_NODE;
        for (NodeId n = 0; n < g->count; n++)
            if (plan->saved[n] && !noted[n] &&
                problem->of[n].bytes > (largest == NO_NODE ? 0 : problem->of[largest].bytes))
                largest = n;
        if (largest == NO_NODE)
            return;
        noted[largest] = true;
        node_diag(g, largest, SEVERITY_NOTE, NULL, "%s (%s) is saved: %s", g->nodes[largest].name,
                  format_bytes(problem->of[largest].bytes).text, why_it_stays(job, largest));
    }
}

// With the exact count, which is what a next try needs.
static const char *exact_bytes(const LimitJob *job, int64_t bytes) {
    return arena_printf(job->arena, bytes < 1024 ? "%s" : "%s (%lld bytes)",
                        format_limit(bytes).text, (long long)bytes);
}

void job_report_miss(const LimitJob *job, const Trial *least) {
    const Timeline *t = &least->timeline;
    Place place = {job->tasks->problem->joint->module->path};
    bool closest = option_flag(&job->ctx->options, "closest", false);
    Severity severity = closest ? SEVERITY_WARNING : SEVERITY_ERROR;
    if (t->saved_bytes > job->max_saved) {
        diag(&job->ctx->diags, severity, place, "limit-out-of-reach",
             "cannot save as little as %s: the least that is safe is %s",
             format_bytes(job->max_saved).text, exact_bytes(job, t->saved_bytes));
        note_saved(job, &least->plan);
    } else {
        int64_t total = sat_add(t->peak_bytes, job->reserved);
        diag(&job->ctx->diags, severity, place, "limit-out-of-reach",
             "cannot bring the peak down to %s: the least that was reached is %s%s",
             format_bytes(job->max_peak + job->reserved).text, exact_bytes(job, total),
             job->reserved ? arena_printf(job->arena, ", of which %s is reserved",
                                          format_bytes(job->reserved).text)
                           : "");
    }
    note_alive_at_peak(job, t);
    if (job->unchunked)
        diag(&job->ctx->diags, SEVERITY_NOTE, place, NULL, "%s", job->unchunked);
    for (uint32_t i = 0; i < job->largest_sizes.count; i++)
        diag(&job->ctx->diags, SEVERITY_NOTE, place, NULL, "that plan would fit up to %s = %s",
             job->largest_sizes.items[2 * i].text,
             format_count(job->largest_sizes.items[2 * i + 1].integer).text);
}
