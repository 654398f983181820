#include "passes/partition/limits/segments.h"

// By buffer: the last task of the forward that reads it, or its producer.
static TaskId *last_forward_readers(Arena *arena, const Tasks *tasks) {
    TaskId *last = NEW(arena, TaskId, tasks->n_buffers);
    for (BufferId b = 0; b < tasks_early_buffers(tasks); b++)
        last[b] = tasks->buffers[b].producer;
    for (TaskId t = 0; t < tasks->boundary; t++)
        for (uint32_t i = 0; tasks->of[t].required && i < tasks->of[t].n_inputs; i++)
            last[task_inputs(tasks, &tasks->of[t])[i]] = t;
    return last;
}

// By task: the last task of its segment.
static TaskId *find_ends(Arena *arena, const Tasks *tasks, const TaskId *last, int64_t bytes) {
    // By task: what has been allocated up to it, and what the forward still needs after it.
    int64_t *made = NEW(arena, int64_t, tasks->boundary + 1);
    int64_t *width = NEW(arena, int64_t, tasks->boundary + 1);
    for (BufferId b = 0; b < tasks_early_buffers(tasks); b++) {
        const TaskBuffer *buffer = &tasks->buffers[b];
        made[buffer->producer] += buffer->bytes;
        width[buffer->producer] += buffer->bytes;
        width[last[b]] -= buffer->bytes;
    }
    for (TaskId t = 1; t < tasks->boundary; t++) {
        made[t] += made[t - 1];
        width[t] += width[t - 1];
    }
    TaskId *ends = NEW(arena, TaskId, tasks->boundary);
    for (TaskId first = 0, end; first < tasks->boundary; first = end + 1) {
        int64_t before = first ? made[first - 1] : 0;
        for (end = first; end + 1 < tasks->boundary && made[end] - before < bytes / 2;)
            end++;
        for (TaskId t = end; t < tasks->boundary && made[t] - before <= bytes; t++)
            end = width[t] <= width[end] ? t : end;
        for (TaskId t = first; t <= end; t++)
            ends[t] = end;
    }
    return ends;
}

bool *segments_recompute(Arena *arena, const Tasks *tasks, int64_t bytes) {
    bool *recomputed = NEW(arena, bool, tasks->count);
    Arena *scratch = arena_new(arena);
    const TaskId *last = last_forward_readers(scratch, tasks);
    const TaskId *ends = find_ends(scratch, tasks, last, bytes);
    for (TaskId t = 0; t < tasks->boundary; t++) {
        const Task *task = &tasks->of[t];
        bool possible = task->most_reruns > 0, leaves = false, savable = true;
        for (uint32_t i = 0; i < task->n_inputs; i++) {
            const TaskBuffer *input = &tasks->buffers[task_inputs(tasks, task)[i]];
            possible &= input->savable || recomputed[input->producer];
        }
        for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++) {
            leaves |= last[b] > ends[t];
            savable &= tasks->buffers[b].savable;
        }
        recomputed[t] = possible && !(leaves && savable);
    }
    arena_free(scratch);
    return recomputed;
}
