#include "passes/partition/limits/trial.h"

#include "passes/partition/offload.h"
#include "passes/pass.h"
#include "rewrite/lower.h"
#include "support/arith.h"

#include <math.h>

enum { MOST_SYMBOLS = 8, MOST_GROWTH = 1 << 20 };

// The half with the marks that `reinplace` will give it, which lower its peak. Leaves no remark.
static const Graph *half_with_marks(Arena *scratch, const Graph *half) {
    Module *module = half->module, before = *module;
    if (!module->reinplaced)
        return half;
    uint32_t n_diagnostics = half->ctx->diags.list.count;
    const Graph *marked = half;
    module->rewrite_limit = -1;
    Status status = pass_reinplace.rewrite(half, scratch, &marked);
    module->remarks.count = before.remarks.count;
    module->rewrites = before.rewrites;
    module->rewrite_limit = before.rewrite_limit;
    half->ctx->diags.list.count = n_diagnostics;
    return status == STATUS_OK ? marked : half;
}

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
    Offloaded offloaded = offload_halves(tasks->problem, &plan, &tasks->pricing->costs, &halves[0],
                                         &halves[1], false);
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
    trial->estimate.offloaded_bytes = offloaded.bytes;
    trial->estimate.offloaded_input_bytes = offloaded.input_bytes;
    trial->estimate.seconds += offloaded.seconds;
    trial->estimate.cost +=
        (int64_t)fmin(offloaded.seconds * tasks->cost_per_second, 0x1p60) + (offloaded.bytes > 0);
    return trial;
}

Trial *trial_of_plan(Arena *parent, const Tasks *tasks, const Plan *plan) {
    return measure(arena_new(parent), tasks, *plan);
}

Trial *trial_of_reruns(Arena *parent, const Tasks *tasks, const Runs *reruns) {
    Arena *arena = arena_new(parent);
    return measure(arena, tasks, plan_of_reruns(arena, tasks, reruns));
}

Trial *trial_of_point(Arena *parent, const Tasks *tasks, const Point *point) {
    Arena *arena = arena_new(parent);
    Plan plan = plan_of_reruns(arena, tasks, &point->reruns);
    plan.offload = point->offload;
    plan.most_offloaded = point->most_offloaded;
    return measure(arena, tasks, plan);
}

Trial *trial_of_cut(Arena *parent, const Tasks *tasks, const SavedCut *cut) {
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
    uint32_t count;
    const Allocation *on_host = timeline_on_host(scratch, &t, &count);
    int64_t offloaded = 0;
    for (uint32_t i = 0; i < count; i++)
        offloaded = sat_add(offloaded, on_host[i].bytes);
    arena_free(scratch);
    *symbol = traced;
    return t.saved_bytes <= probe->max_saved && t.peak_bytes <= probe->max_peak &&
           offloaded <= option_int(&own->first->ctx->options, "max-offload", INT64_MAX);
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

// Whether the task, in its own place, always finds the buffer in its own half and can fill it.
static bool can_reuse(const Tasks *tasks, TaskId t, BufferId old) {
    const TaskBuffer *buffer = &tasks->buffers[old];
    if (t > tasks->boundary && buffer->producer < tasks->boundary &&
        tasks->of[buffer->producer].required)
        return false;
    const Task *task = &tasks->of[t];
    for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++)
        if (tasks->buffers[b].bytes == buffer->bytes)
            return true;
    return false;
}

int64_t tasks_note_in_place(Arena *scratch, Tasks *tasks, const Graph *marked) {
    if (!graph_has_marks(marked))
        return 0;
    const Graph *joint = tasks->problem->joint;
    Map by_name = {0};
    for (TaskId t = 0; t < tasks->count; t++)
        if (tasks->of[t].node != NO_NODE)
            map_put(scratch, &by_name, MAP_KEY(joint->nodes[tasks->of[t].node].name), t);
    int64_t unknown = 0;
    for (NodeId n = 0; n < marked->count; n++) {
        const Node *node = &marked->nodes[n];
        TaskId t = node->marks ? map_get(&by_name, MAP_KEY(node->name)) : MAP_NONE;
        if (t == MAP_NONE)
            continue;
        const Node *original = &joint->nodes[tasks->of[t].node];
        for (uint32_t slot = 0; slot < node->n_inputs && slot < original->n_inputs; slot++) {
            if (node_mark(node, slot) != MARK_IN_PLACE)
                continue;
            NodeId operand = original->inputs[slot];
            BufferId old = tasks->buffer_of[operand];
            if (old != NO_BUFFER && can_reuse(tasks, t, old))
                tasks->buffers[old].reused_by = t;
            else
                unknown = sat_add(unknown, type_bytes_hint(joint->ctx, joint->nodes[operand].type));
        }
    }
    return unknown;
}
