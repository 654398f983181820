#include "tools/graphopt/frontier/step.h"

#include "solve/share.h"
#include "support/arith.h"
#include "support/limits.h"

#include <cJSON.h>
#include <dirent.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_POINTS = 64, MOST_CELLS = 1 << 22 };

typedef struct StepGraph {
    Str file;
    Module *module; // NULL until it is read
    int64_t calls, saving_calls;
    Value plans; // the first is the default
} StepGraph;

typedef struct TrainingStep {
    Cli *cli;
    const char *folder;
    VEC(StepGraph) graphs; // every joint graph of the folder; then only those that the step calls
    const cJSON *stretches;
    Sharing sharing;
    const int64_t *moments; // before any plan's bytes are added
} TrainingStep;

static int is_joint(const struct dirent *entry) {
    return text_ends(entry->d_name, "-joint.json") && entry->d_name[0] != '.';
}

static void list_graphs(TrainingStep *s) {
    Context *ctx = s->cli->ctx;
    struct dirent **entries;
    int count = scandir(s->folder, &entries, is_joint, versionsort);
    for (int i = 0; i < count; i++) {
        VEC_PUSH(ctx->arena, s->graphs, (StepGraph){intern(ctx, entries[i]->d_name)});
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static Status load(TrainingStep *s, StepGraph *graph) {
    const char *path = arena_printf(s->cli->ctx->arena, "%s%s%s", s->folder,
                                    text_ends(s->folder, "/") ? "" : "/", graph->file);
    return graph->module ? STATUS_OK : cli_load(s->cli, path, &graph->module);
}

static void delete_json(void *json) {
    cJSON_Delete(json);
}

// Capture notes the step in the first graph that it calls. Of several ranks, this finds the lowest.
static Status find_stretches(TrainingStep *s) {
    Context *ctx = s->cli->ctx;
    for (StepGraph *graph = s->graphs.items; graph < s->graphs.items + s->graphs.count; graph++) {
        if (load(s, graph) != STATUS_OK)
            return STATUS_BAD_INPUT;
        Str extra = graph->module->extra;
        cJSON *members = extra ? cJSON_Parse(arena_printf(ctx->arena, "{%s}", extra + 1)) : NULL;
        arena_defer(ctx->arena, delete_json, members);
        s->stretches = cJSON_GetObjectItemCaseSensitive(members, "step");
        if (cJSON_IsArray(s->stretches))
            return STATUS_OK;
    }
    if (s->graphs.count)
        diag(&ctx->diags, SEVERITY_NOTE, (Place){s->folder}, "no-step",
             "no backward was captured, so each graph is shown by itself");
    s->stretches = NULL;
    return STATUS_OK;
}

// NULL for eager code.
static const char *file_of(const cJSON *stretch) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(stretch, "graph"));
}

static double bytes_of(const cJSON *stretch) {
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(stretch, "bytes"));
}

static bool saves(const cJSON *stretch) {
    return !cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(stretch, "checkpointed"));
}

static int64_t graph_index(const TrainingStep *s, const char *file) {
    for (uint32_t g = 0; file && g < s->graphs.count; g++)
        if (text_is(s->graphs.items[g].file, file))
            return g;
    return -1;
}

static Status count_calls(TrainingStep *s) {
    Diags *diags = &s->cli->ctx->diags;
    const cJSON *stretch;
    cJSON_ArrayForEach(stretch, s->stretches) {
        int64_t g = graph_index(s, file_of(stretch));
        if (g < 0 && file_of(stretch))
            return diag_bad_input(diags, (Place){s->folder}, "bad-step",
                                  "the step calls %s, which is not in the folder",
                                  file_of(stretch));
        if (!(bytes_of(stretch) >= 0 && bytes_of(stretch) <= (double)LIMIT_TENSOR_BYTES))
            return diag_bad_input(diags, (Place){s->folder}, "bad-step",
                                  "an entry of the step has no valid \"bytes\"");
        if (g >= 0) {
            s->graphs.items[g].calls++;
            s->graphs.items[g].saving_calls += saves(stretch);
        }
    }
    uint32_t kept = 0;
    for (uint32_t g = 0; g < s->graphs.count; g++)
        if (s->graphs.items[g].calls)
            s->graphs.items[kept++] = s->graphs.items[g];
    s->graphs.count = kept;
    s->sharing = (Sharing){kept, (size_t)cJSON_GetArraySize(s->stretches)};
    if (!kept || kept * s->sharing.n_moments > MOST_CELLS)
        return diag_bad_input(diags, (Place){s->folder}, "bad-step", "the step calls %s",
                              kept ? "too many graphs" : "no graph");
    return STATUS_OK;
}

// The cap holds for the step, so each call that saves gets an equal part.
static void share_host_memory(const TrainingStep *s) {
    Context *ctx = s->cli->ctx;
    int64_t calls = 0;
    for (uint32_t g = 0; g < s->graphs.count; g++)
        calls += max_i64(1, s->graphs.items[g].saving_calls);
    long long part = option_int(&ctx->options, "max-offload", 0) / max_i64(1, calls);
    option_set(&ctx->options, &ctx->diags, pipeline_find_option("max-offload"),
               arena_printf(ctx->arena, "%lld", part));
}

static double figure(const Value *dict, const char *key) {
    return value_number(dict_get(dict, key), 0);
}

static const Value *frontier_of(const StepGraph *graph) {
    return dict_get(&graph->module->figures, "frontier");
}

static Status find_plans(TrainingStep *s, StepGraph *graph) {
    Context *ctx = s->cli->ctx;
    Status status = load(s, graph);
    status = status == STATUS_OK ? pipeline_run(s->cli->pipeline, graph->module) : status;
    if (status != STATUS_OK)
        return status;
    const Value *plans = dict_get(frontier_of(graph), "plans");
    if (!plans)
        return diag_bad_input(&ctx->diags, (Place){graph->module->path}, "bad-step",
                              "the graph has no frontier");
    graph->plans = *plans;
    return STATUS_OK;
}

// In nanoseconds or in millions of FLOPs.
static int64_t cost_of(const StepGraph *graph, const Value *plan) {
    bool flops = text_is(value_text(dict_get(frontier_of(graph), "objective")), "flops");
    double cost = flops ? figure(plan, "recomputed_flops") / 1e6 : 0;
    cost += figure(plan, "recomputed_seconds") * (flops ? 1 : 1e9);
    return llround(fmin(cost * (double)graph->calls, 0x1p50));
}

// Returns false if the bytes could overflow.
static bool fill_tables(TrainingStep *s) {
    Arena *arena = s->cli->ctx->arena;
    size_t n = s->sharing.n_graphs, width = MOMENT_PENDING + n;
    size_t *first = NEW(arena, size_t, n + 1);
    VEC(int64_t) plans = {0};
    double most = 0;
    for (size_t g = 0; g < n; g++) {
        const StepGraph *graph = &s->graphs.items[g];
        first[g + 1] = first[g] + graph->plans.count;
        for (const Value *plan = graph->plans.items; plan < graph->plans.items + graph->plans.count;
             plan++) {
            VEC_PUSH(arena, plans, value_int(dict_get(plan, "saved_bytes"), 0));
            VEC_PUSH(arena, plans, value_int(dict_get(plan, "peak_bytes"), 0));
            VEC_PUSH(arena, plans, cost_of(graph, plan));
            most = fmax(most, fmax(figure(plan, "saved_bytes"), figure(plan, "peak_bytes")));
        }
    }
    // While a stretch runs its backward, the calls before it still hold what they saved.
    int64_t *moments = NEW(arena, int64_t, (s->sharing.n_moments + 1) * width), *row = moments;
    const cJSON *stretch;
    cJSON_ArrayForEach(stretch, s->stretches) {
        row[MOMENT_BYTES] = (int64_t)bytes_of(stretch);
        int64_t g = row[MOMENT_RUNNING] = graph_index(s, file_of(stretch));
        row = memcpy(row + width, row, width * sizeof *row);
        if (g >= 0)
            row[MOMENT_PENDING + g] += saves(stretch);
    }
    s->moments = moments;
    s->sharing.first_plan = first;
    s->sharing.plans = plans.items;
    s->sharing.moments = NEW(arena, int64_t, s->sharing.n_moments * width);
    s->sharing.chosen = NEW_COPY(arena, size_t, first, n);
    return most * pow((double)s->sharing.n_moments, 2) < 0x1p62;
}

static int64_t peak_of_chosen(const TrainingStep *s) {
    const Sharing *sharing = &s->sharing;
    int64_t peak = 0;
    for (size_t i = 0; i < sharing->n_moments; i++) {
        const int64_t *row = &s->moments[i * (MOMENT_PENDING + sharing->n_graphs)];
        int64_t bytes = row[MOMENT_BYTES];
        for (size_t g = 0; g < sharing->n_graphs; g++) {
            const int64_t *plan = &sharing->plans[sharing->chosen[g] * PLAN_COLUMNS];
            bytes += row[MOMENT_PENDING + g] * plan[PLAN_SAVED];
            bytes += row[MOMENT_RUNNING] == (int64_t)g ? plan[PLAN_PEAK] : 0;
        }
        peak = max_i64(peak, bytes);
    }
    return peak;
}

static Value flops_value(double flops) {
    return INT_VALUE((int64_t)fmin(flops, 0x1p62));
}

// The point of the plans that are chosen. Sets *cost.
static Value chosen_point(const TrainingStep *s, int64_t *cost) {
    Context *ctx = s->cli->ctx;
    Value point = EMPTY_DICT, plans = EMPTY_LIST;
    double saved = 0, offloaded = 0, flops = 0, seconds = 0;
    *cost = 0;
    for (size_t g = 0; g < s->graphs.count; g++) {
        const StepGraph *graph = &s->graphs.items[g];
        const Value *plan = &graph->plans.items[s->sharing.chosen[g] - s->sharing.first_plan[g]];
        value_push(ctx, &plans, *plan);
        saved += figure(plan, "saved_bytes") * (double)graph->saving_calls;
        offloaded += figure(plan, "offloaded_bytes") * (double)max_i64(1, graph->saving_calls);
        flops += figure(plan, "recomputed_flops") * (double)graph->calls;
        seconds += figure(plan, "recomputed_seconds") * (double)graph->calls;
        *cost = sat_add(*cost, cost_of(graph, plan));
    }
    dict_put(ctx, &point, "peak_bytes", INT_VALUE(peak_of_chosen(s)));
    dict_put(ctx, &point, "saved_bytes", INT_VALUE((int64_t)saved));
    if (offloaded > 0)
        dict_put(ctx, &point, "offloaded_bytes", INT_VALUE((int64_t)fmin(offloaded, 0x1p62)));
    dict_put(ctx, &point, "recomputed_flops", flops_value(flops));
    dict_put(ctx, &point, "recomputed_seconds", FLOAT_VALUE(seconds));
    dict_put(ctx, &point, "plans", plans);
    return point;
}

static int64_t choose(TrainingStep *s, int64_t limit) {
    size_t cells = s->sharing.n_moments * (MOMENT_PENDING + s->sharing.n_graphs);
    memcpy(s->sharing.moments, s->moments, cells * sizeof *s->moments);
    return share_limit(&s->sharing, limit);
}

// Lowers the limit step by step. A point stays unless a lower one costs no more.
static void add_points(TrainingStep *s, Value *frontier) {
    Context *ctx = s->cli->ctx;
    int64_t costs[MOST_POINTS + 2], peak = peak_of_chosen(s), highest = peak;
    Value points = EMPTY_LIST;
    value_push(ctx, &points, chosen_point(s, &costs[0]));
    dict_put(ctx, frontier, "default", points.items[0]);
    int64_t lowest = choose(s, 0), gap = (highest - lowest) / MOST_POINTS + 1;
    while (peak > lowest) {
        peak = choose(s, max_i64(lowest, peak - gap));
        int64_t cost;
        Value point = chosen_point(s, &cost);
        while (points.count && costs[points.count - 1] >= cost)
            points.count--;
        costs[points.count] = cost;
        value_push(ctx, &points, point);
    }
    dict_put(ctx, frontier, "peak", points);
}

static Value describe_step(const TrainingStep *s) {
    Context *ctx = s->cli->ctx;
    Value frontier = EMPTY_DICT, graphs = EMPTY_LIST;
    static const char *const shared[] = {"objective", "device", "memory_model"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        dict_put(ctx, &frontier, shared[i], *dict_get(frontier_of(s->graphs.items), shared[i]));
    double flops = 0, seconds = 0;
    for (const StepGraph *graph = s->graphs.items; graph < s->graphs.items + s->graphs.count;
         graph++) {
        Value entry = EMPTY_DICT;
        dict_put(ctx, &entry, "file", string_value(ctx, graph->file));
        dict_put(ctx, &entry, "calls", INT_VALUE(graph->calls));
        value_push(ctx, &graphs, entry);
        flops += figure(frontier_of(graph), "forward_flops") * (double)graph->calls;
        seconds += figure(frontier_of(graph), "forward_seconds") * (double)graph->calls;
    }
    dict_put(ctx, &frontier, "forward_flops", flops_value(flops));
    dict_put(ctx, &frontier, "forward_seconds", FLOAT_VALUE(seconds));
    dict_put(ctx, &frontier, "graphs", graphs);
    return frontier;
}

Status step_frontier(Cli *cli, const char *folder, Value *frontier) {
    Context *ctx = cli->ctx;
    TrainingStep s = {cli, folder};
    list_graphs(&s);
    Status status = find_stretches(&s);
    if (status != STATUS_OK || !s.stretches)
        return status;
    // The sizes are for enable(max_peak=...), where Inductor runs the graphs.
    if (!option_given(&ctx->options, "memory-model"))
        option_set(&ctx->options, &ctx->diags, pipeline_find_option("memory-model"), "inductor");
    status = count_calls(&s);
    if (status == STATUS_OK && option_given(&ctx->options, "max-offload"))
        share_host_memory(&s);
    for (uint32_t g = 0; g < s.graphs.count && status == STATUS_OK; g++)
        status = find_plans(&s, &s.graphs.items[g]);
    if (status != STATUS_OK)
        return status;
    if (!fill_tables(&s))
        return diag_bad_input(&ctx->diags, (Place){folder}, "too-large",
                              "the step holds too many bytes to add up");
    *frontier = describe_step(&s);
    add_points(&s, frontier);
    cli->module = NULL; // no one graph stands for the step in the report
    return STATUS_OK;
}
