#include "passes/partition/limits/sweep.h"

#include "support/arith.h"

#include <math.h>

// A sweep tries this many prices, or fewer on a large graph.
enum { MOST_PRICES = 160, FEWEST_PRICES = 12, VERTEX_VISITS = 4000000 };

#define ROUNDING 1e-4 // how far whole-number capacities may move a lower bound

SweepInput sweep_input(Arena *arena, const Tasks *tasks, bool break_ties) {
    SweepInput input = {tasks, NEW_RAW(arena, int64_t, tasks_early_buffers(tasks)),
                        NEW(arena, double, tasks->boundary), tasks->boundary};
    for (BufferId b = 0; b < tasks_early_buffers(tasks); b++)
        input.bytes[b] = tasks->buffers[b].savable ? tasks->buffers[b].bytes : UNSAVABLE;
    for (TaskId t = 0; t < tasks->boundary; t++) {
        const Task *task = &tasks->of[t];
        if (!task->most_reruns)
            input.costs[t] = INFINITY;
        else if (task->required)
            input.costs[t] = break_ties ? (double)task->cost : task_objective(tasks, task);
    }
    return input;
}

static int64_t capacity(const Sweep *s, BufferId buffer) {
    int64_t bytes = s->input.bytes[buffer];
    return bytes == UNSAVABLE ? FLOW_INFINITE : (int64_t)((double)bytes * s->scale);
}

static void add_arcs(Arena *arena, Sweep *s) {
    const Tasks *tasks = s->input.tasks;
    uint32_t n = tasks->boundary, n_buffers = tasks_early_buffers(tasks);
    s->net = flow_network(arena, n + n_buffers + 2, n + n_buffers, n + n_buffers + 1);
    for (TaskId t = 0; t < n; t++) {
        const Task *task = &tasks->of[t];
        if (isinf(s->input.costs[t])) {
            flow_add_arc(&s->net, s->net.source, t, FLOW_INFINITE);
        } else {
            for (uint32_t i = 0; i < task->n_inputs; i++)
                flow_add_arc(&s->net, n + task_inputs(tasks, task)[i], t, FLOW_INFINITE);
            s->enough[t] = 1;
        }
        for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++) {
            flow_add_arc(&s->net, t, n + b, capacity(s, b));
            if (s->enough[t])
                s->enough[t] = min_i64(sat_add(s->enough[t], capacity(s, b)), (int64_t)1 << 46);
        }
    }
    for (TaskId t = s->input.from; t < tasks->count; t++)
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++) {
            BufferId input = task_inputs(tasks, &tasks->of[t])[i];
            if (input < n_buffers)
                flow_add_arc(&s->net, n + input, s->net.sink, FLOW_INFINITE);
        }
}

// From a price at which all the work is worth a thousandth of the bytes, to one at which no task
// is worth running for its own results.
static void choose_prices(Sweep *s) {
    const Tasks *tasks = s->input.tasks;
    double total = 0;
    for (TaskId t = 0; t < tasks->boundary; t++) {
        double cost = s->input.costs[t];
        if (cost > 0 && !isinf(cost)) {
            total += cost;
            s->last_price = fmax(s->last_price, (double)s->enough[t] / s->scale / cost);
        }
    }
    double first = total > 0 ? 1e-3 * (double)(tasks->total_bytes + 1) / total : 1;
    s->last_price = fmin(fmax(s->last_price, 2 * first), 1e14 * first);
    int64_t prices = VERTEX_VISITS / s->net.n_vertices;
    prices = max_i64(FEWEST_PRICES, min_i64(prices, MOST_PRICES));
    s->growth = pow(s->last_price / first, 1 / (double)prices);
    s->next_price = first;
}

Sweep *sweep_new(Arena *arena, SweepInput input) {
    Sweep *s = NEW(arena, Sweep, 1);
    s->input = input;
    s->offered = NEW(arena, int64_t, input.tasks->boundary);
    s->enough = NEW(arena, int64_t, input.tasks->boundary);
    s->scale = ldexp(1, 44 - ilogb((double)input.tasks->total_bytes + 1));
    add_arcs(arena, s);
    choose_prices(s);
    s->solver = flow_solver_new(arena, &s->net);
    return s;
}

bool sweep_next(Sweep *s) {
    if (s->price > s->last_price)
        return false;
    if (s->price == 0) {
        // First a price at which all the work is worth less than a byte: the least that can be
        // saved, and the cheapest way to it.
        s->price = s->next_price * 500 / (double)(s->input.tasks->total_bytes + 1000);
    } else {
        s->price = s->next_price;
        s->next_price *= s->growth;
    }
    for (TaskId t = 0; t < s->input.tasks->boundary; t++) {
        if (s->offered[t] == s->enough[t] || (s->cut.finite && !s->cut.sink_side[t]))
            continue;
        double wanted = s->input.costs[t] * s->price * s->scale;
        int64_t offer = wanted < (double)s->enough[t] ? (int64_t)wanted : s->enough[t];
        flow_solver_supply(s->solver, t, offer - s->offered[t]);
        s->offered[t] = offer;
    }
    s->cut = flow_solver_cut(s->solver);
    return s->cut.finite;
}

// The bound is concave in the inverse of the price, so once it falls it will not rise again.
// Frees `scratch`.
static double best_bound(Arena *scratch, SweepInput input, int64_t bytes) {
    double bound = 0;
    for (Sweep *sweep = sweep_new(scratch, input); sweep_next(sweep);) {
        double least = (double)sweep->cut.value / sweep->scale;
        double at_price = (least - (double)bytes) / sweep->price;
        if (bound > 0 && at_price < bound * (1 - ROUNDING))
            break;
        bound = fmax(bound, at_price);
    }
    arena_free(scratch);
    return bound;
}

double saved_lower_bound(Arena *arena, const Tasks *tasks, int64_t bytes) {
    Arena *scratch = arena_new(arena);
    return best_bound(scratch, sweep_input(scratch, tasks, false), bytes);
}

double peak_lower_bound(Arena *arena, const Tasks *tasks, TaskId when, int64_t bytes) {
    Arena *scratch = arena_new(arena);
    SweepInput input = sweep_input(scratch, tasks, false);
    input.from = when > tasks->boundary ? when : tasks->boundary;
    uint32_t n_early = tasks_early_buffers(tasks);
    bool *held = NEW(scratch, bool, tasks->n_buffers); // whatever the plan
    for (TaskId t = when; t < tasks->count; t++)
        for (uint32_t i = 0; tasks->of[t].required && i < tasks->of[t].n_inputs; i++) {
            BufferId b = task_inputs(tasks, &tasks->of[t])[i];
            bool can_be_remade = b < n_early && t > tasks->boundary && t > when;
            held[b] |= !can_be_remade && tasks->buffers[b].producer < when;
        }
    const Task *running = &tasks->of[when];
    for (BufferId b = 0; b < running->first_output + running->n_outputs; b++) {
        const TaskBuffer *buffer = &tasks->buffers[b];
        bool always = held[b] || buffer->returned || buffer->producer == when;
        if (always && buffer->reused_by != when)
            bytes -= buffer->bytes;
        // Past the boundary, even what may not be saved can be held.
        if (b < n_early && (always || when > tasks->boundary))
            input.bytes[b] = always ? 0 : buffer->bytes;
    }
    for (BufferId b = running->first_output + running->n_outputs; b < n_early; b++)
        input.bytes[b] = 0;
    return best_bound(scratch, input, bytes);
}
