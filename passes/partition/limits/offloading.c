// Lets the search for a peak choose between keeping, recomputing and offloading. A buffer that may
// be offloaded is split in two, with a task between them that stands for the copy:
//
//     h = mm(x, w)        =>        h_host = mm(x, w)        takes no memory, and may be saved
//                                   h = fetch(h_host)        running this again is offloading h
//
// As far as the host has room and the link has time, the buffers that are split are those that a
// minimum cut saves, which spare the most recomputation, or the inputs of checkpointed blocks,
// which allow the lowest peak. The schedules then lose the extra tasks, and offload.h places the
// copies.
#include "passes/partition/limits/offloading.h"

#include "passes/partition/limits/segments.h"
#include "passes/partition/limits/trial.h"
#include "passes/partition/offload.h"
#include "support/arith.h"

#include <math.h>

// How many nodes may be built to measure the plans of one search; and in how many steps the
// cheapest plan offloads more.
enum { MEASURED_NODES = 36000, FEWEST_MEASURED = 6, AMOUNTS = 8, MOST_SEGMENTS = 1024 };

typedef struct SplitTasks {
    Tasks tasks;
    TaskId *original; // by task; NO_TASK for a fetch
} SplitTasks;

// By buffer: whether it could be offloaded, and is saved if those tasks are recomputed.
static bool *find_saved(Arena *arena, const Tasks *tasks, const bool *able, const bool *recomputed,
                        int64_t *bytes) {
    bool *saved = NEW(arena, bool, tasks->n_buffers);
    *bytes = 0;
    for (TaskId t = 0; t < tasks->count; t++) {
        const Task *task = &tasks->of[t];
        for (uint32_t i = 0; i < task->n_inputs && (t > tasks->boundary || recomputed[t]); i++) {
            BufferId b = task_inputs(tasks, task)[i];
            if (!able[b] || saved[b] || recomputed[tasks->buffers[b].producer])
                continue;
            saved[b] = true;
            *bytes += tasks->buffers[b].bytes;
        }
    }
    return saved;
}

static SplitTasks split_tasks(Arena *arena, const Tasks *given, const bool *split) {
    const Options *options = &given->problem->joint->ctx->options;
    VEC(Task) list = {0};
    VEC(TaskBuffer) buffers = {0};
    U32Vec inputs = {0}, original = {0};
    BufferId *buffer_to = NEW(arena, BufferId, given->n_buffers);
    TaskId *task_to = NEW(arena, TaskId, given->count);
    VEC_PUSH(arena, inputs, NO_BUFFER);
    for (TaskId t = 0; t < given->count; t++) {
        Task task = given->of[t];
        BufferId first = task.first_output, end = first + task.n_outputs;
        task.first_input = inputs.count;
        task.first_output = buffers.count;
        for (uint32_t i = 0; i < task.n_inputs; i++)
            VEC_PUSH(arena, inputs, buffer_to[task_inputs(given, &given->of[t])[i]]);
        for (BufferId b = first; b < end; b++) {
            TaskBuffer buffer = given->buffers[b];
            task.scratch += split[b] ? buffer.bytes : 0;
            buffer.producer = list.count;
            buffer_to[b] = buffers.count;
            VEC_PUSH(arena, buffers, split[b] ? (TaskBuffer){list.count, NO_TASK, true} : buffer);
        }
        task_to[t] = list.count;
        VEC_PUSH(arena, list, task);
        VEC_PUSH(arena, original, t);
        for (BufferId b = first; b < end; b++) {
            if (!split[b])
                continue;
            TaskBuffer buffer = given->buffers[b];
            double seconds = offload_seconds(options, buffer.bytes);
            Task fetch = {.node = NO_NODE,
                          .first_input = inputs.count,
                          .n_inputs = 1,
                          .first_output = buffers.count,
                          .n_outputs = 1,
                          .most_reruns = 1,
                          .required = task.required,
                          .fused = true,
                          .seconds = seconds,
                          .cost = 1 + (int64_t)fmin(seconds * given->cost_per_second, 0x1p48)};
            VEC_PUSH(arena, inputs, buffer_to[b]);
            buffer.producer = list.count;
            buffer_to[b] = buffers.count;
            VEC_PUSH(arena, buffers, buffer);
            VEC_PUSH(arena, list, fetch);
            VEC_PUSH(arena, original, NO_TASK);
        }
    }
    for (TaskBuffer *buffer = buffers.items; buffer && buffer < buffers.items + buffers.count;
         buffer++)
        buffer->reused_by = buffer->reused_by == NO_TASK ? NO_TASK : task_to[buffer->reused_by];
    Tasks tasks = *given;
    tasks.of = list.items;
    tasks.count = list.count;
    tasks.boundary = task_to[given->boundary];
    tasks.buffers = buffers.items;
    tasks.n_buffers = buffers.count;
    tasks.inputs = inputs.items;
    tasks.buffer_of = NULL;
    return (SplitTasks){tasks, original.items};
}

// Leaves as many as can be measured. With offloading, what a plan saves says little.
static void thin_out(const Tasks *tasks, Points *points) {
    int64_t most = max_i64(FEWEST_MEASURED, MEASURED_NODES / tasks->problem->joint->count);
    for (uint32_t i = 0; i < points->count; i++)
        points->items[i].estimate.saved_bytes = 0;
    for (int i = 0; points->count > most && i < 30; i++)
        points_keep_best(points, 0.02 * pow(1.25, i));
}

// Adds the plan if it offloads more than `least` bytes. Returns how many it offloads.
static int64_t add_measured(Arena *arena, const Tasks *tasks, Point point, int64_t least,
                            Points *points) {
    Trial *trial = trial_of_point(arena, tasks, &point);
    point.estimate = trial->estimate;
    trial_free(trial);
    if (point.estimate.offloaded_bytes > least)
        VEC_PUSH(arena, *points, point);
    return point.estimate.offloaded_bytes;
}

// Adds the ways in which these schedules can offload. The first is the cheapest, the last the
// lowest.
static void add_forms(Arena *arena, const Tasks *tasks, Points schedules, Points *points) {
    thin_out(tasks, &schedules);
    for (uint32_t i = 0; i < schedules.count; i++) {
        Point point = schedules.items[i];
        point.offload = OFFLOAD_HIDDEN;
        int64_t hidden = add_measured(arena, tasks, point, 0, points);
        for (int64_t part = 1; i == 0 && hidden && part < AMOUNTS; part++) {
            point.most_offloaded = hidden / AMOUNTS * part;
            add_measured(arena, tasks, point, 0, points);
        }
        point.most_offloaded = 0;
        point.offload = OFFLOAD_TIGHT;
        if (hidden)
            add_measured(arena, tasks, point, 0, points);
        point.offload = OFFLOAD_ALL;
        add_measured(arena, tasks, point, hidden, points);
    }
}

// The schedules that are best when the first `room` bytes of the `split` buffers may be offloaded,
// as reruns of `tasks`.
static Points search_split(Arena *arena, const Tasks *tasks, bool *split, int64_t room) {
    for (BufferId b = 0; b < tasks->n_buffers; b++) {
        split[b] = split[b] && tasks->buffers[b].bytes <= room;
        room -= split[b] ? tasks->buffers[b].bytes : 0;
    }
    Arena *scratch = arena_new(arena);
    SplitTasks s = split_tasks(scratch, tasks, split);
    SavedCuts cuts = cuts_find(scratch, &s.tasks);
    Points found = search_peaks(scratch, &s.tasks, &cuts, INT64_MAX), schedules = {0};
    thin_out(tasks, &found);
    for (const Point *point = found.items; point && point < found.items + found.count; point++) {
        Point own = {.peak_slot = tasks->boundary, .estimate = point->estimate};
        for (uint32_t i = 0; i < point->reruns.count; i++) {
            Run run = point->reruns.items[i];
            if (s.original[run_task(run)] != NO_TASK)
                VEC_PUSH(arena, own.reruns,
                         run_of(s.original[run_slot(run)], s.original[run_task(run)]));
        }
        VEC_PUSH(arena, schedules, own);
    }
    arena_free(scratch);
    return schedules;
}

void points_add_offloading(Arena *arena, const Tasks *tasks, const SavedCuts *cuts,
                           Points *points) {
    if (!cuts->count)
        return;
    const Options *options = &tasks->problem->joint->ctx->options;
    Points recomputing = {0};
    Point cheapest = {reruns_on_demand(arena, tasks, cut_recomputes(arena, tasks, cuts->items)),
                      tasks->boundary,
                      {INT64_MAX / 2}};
    VEC_PUSH(arena, recomputing, cheapest);
    for (uint32_t i = 0; i < points->count; i++)
        VEC_PUSH(arena, recomputing, points->items[i]);
    add_forms(arena, tasks, recomputing, points);
    double forward = 0;
    for (TaskId t = 0; t < tasks->boundary; t++)
        forward += tasks->of[t].required ? tasks->of[t].seconds : 0;
    int64_t room = option_int(options, "max-offload", 0);
    bool *able = NEW(arena, bool, tasks->n_buffers);
    for (NodeId n = 0; n < tasks->problem->joint->count; n++) {
        BufferId b = tasks->buffer_of[n];
        if (b < tasks_early_buffers(tasks) && tasks->buffers[b].savable)
            able[b] = able[b] || worth_offloading(tasks->problem, n);
    }
    // A cut that saves more than the host has room for leaves the rest on the device.
    double most = fmin(forward * link_bandwidth(options), 2 * (double)room);
    int64_t wanted = (int64_t)fmin(most, (double)cuts->items[0].estimate.saved_bytes), bytes;
    const SavedCut *tried[] = {cuts_within(cuts, wanted), cuts_within(cuts, wanted / 2)};
    for (int i = 0; i < 1 + (tried[0] != tried[1]); i++) {
        bool *saved =
            find_saved(arena, tasks, able, cut_recomputes(arena, tasks, tried[i]), &bytes);
        add_forms(arena, tasks, search_split(arena, tasks, saved, room), points);
    }
    for (int64_t size = 1 + tasks->total_bytes / MOST_SEGMENTS; size < tasks->total_bytes;
         size += 1 + size / 4) {
        bool *saved =
            find_saved(arena, tasks, able, segments_recompute(arena, tasks, size), &bytes);
        if (bytes <= wanted / 2) {
            add_forms(arena, tasks, search_split(arena, tasks, saved, room), points);
            break;
        }
    }
    points_keep_best(points, 0);
}
