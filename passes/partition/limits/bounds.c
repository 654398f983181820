#include "passes/partition/limits/bounds.h"

#include "passes/partition/limits/network.h"

#include <math.h>

// Frees `scratch`.
static double best_bound(Arena *scratch, SweepInput input, int64_t bytes) {
    double bound = 0;
    for (Sweep *sweep = sweep_new(scratch, input); sweep_next(sweep);) {
        double least = (double)sweep->cut.value / sweep->scale;
        bound = fmax(bound, (least - (double)bytes) / sweep->price);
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
            held[b] |= !can_be_remade && tasks->buffers[b].maker < when;
        }
    const Task *running = &tasks->of[when];
    for (BufferId b = 0; b < running->first_output + running->n_outputs; b++) {
        const Buffer *buffer = &tasks->buffers[b];
        bool always = held[b] || buffer->returned || buffer->maker == when;
        if (always && buffer->heir != when)
            bytes -= buffer->bytes;
        // Past the boundary, even what may not be saved can be held.
        if (b < n_early && (always || when > tasks->boundary))
            input.bytes[b] = always ? 0 : buffer->bytes;
    }
    for (BufferId b = running->first_output + running->n_outputs; b < n_early; b++)
        input.bytes[b] = 0;
    return best_bound(scratch, input, bytes);
}
