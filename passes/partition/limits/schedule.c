#include "passes/partition/limits/schedule.h"

#include <stdlib.h>

Schedule *schedule_new(Arena *arena, const Tasks *tasks) {
    Schedule *s = NEW(arena, Schedule, 1);
    *s = (Schedule){.arena = arena, .tasks = tasks, .profile = {.arena = arena}};
    s->touches = NEW(arena, Touches, tasks->n_buffers);
    s->reruns = NEW(arena, uint8_t, tasks->count);
    // Room for the touches that there are when nothing is recomputed.
    for (TaskId t = 0; t < tasks->count; t++)
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++)
            s->touches[task_inputs(tasks, &tasks->of[t])[i]].capacity++;
    for (BufferId b = 0; b < tasks->n_buffers; b++)
        s->touches[b].items = NEW_RAW(arena, Touch, ++s->touches[b].capacity);
    return s;
}

// Whether the touch is of the copy that the forward returns.
static bool is_returned_copy(const Schedule *s, BufferId b, uint32_t index) {
    if (!s->tasks->buffers[b].returned)
        return false;
    const Touch *touches = s->touches[b].items;
    while (index > 0 && !touches[index].makes)
        index--;
    return touches[index].makes && !run_is_rerun(touches[index].run);
}

static void set_frees(Schedule *s, BufferId b, Touch *touch, bool frees) {
    if (touch->frees == frees)
        return;
    touch->frees = frees;
    const Buffer *buffer = &s->tasks->buffers[b];
    int64_t bytes = frees ? buffer->bytes : -buffer->bytes;
    if (touch->run == run_of(buffer->heir, buffer->heir))
        profile_add_allocated(&s->profile, touch->step, -bytes);
    else
        profile_add_freed(&s->profile, touch->step, bytes);
}

// Decides again which touches free the buffer, after a change at `index`.
static void settle(Schedule *s, BufferId b, uint32_t index) {
    Touches *touches = &s->touches[b];
    bool returned = s->tasks->buffers[b].returned;
    for (uint32_t i = index ? index - 1 : 0; i < touches->count && (i <= index || returned); i++)
        set_frees(s, b, &touches->items[i],
                  !touch_reads(touches, i + 1) && !is_returned_copy(s, b, i));
}

static void add_touch(Schedule *s, BufferId b, Touch touch) {
    Touches *touches = &s->touches[b];
    uint32_t index = touch_search(touches, touch.run);
    VEC_PUSH(s->arena, *touches, touch);
    uint32_t later = touches->count - 1 - index;
    memmove(&touches->items[index + 1], &touches->items[index], later * sizeof(Touch));
    touches->items[index] = touch;
    settle(s, b, index);
    s->work += 8 + later / 8;
}

static StepId remove_touch(Schedule *s, BufferId b, Run run) {
    Touches *touches = &s->touches[b];
    uint32_t index = touch_search(touches, run), later = --touches->count - index;
    StepId step = touches->items[index].step;
    memmove(&touches->items[index], &touches->items[index + 1], later * sizeof(Touch));
    settle(s, b, index);
    s->work += 8 + later / 8;
    return step;
}

static void count_run(Schedule *s, Run run, int sign) {
    const Task *task = &s->tasks->of[run_task(run)];
    if (run_is_rerun(run))
        s->reruns[run_task(run)] = (uint8_t)(s->reruns[run_task(run)] + sign);
    if (run_is_rerun(run) || !task->required)
        s->cost += sign * task->cost;
}

static void insert_run(Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    int64_t allocated = task->scratch;
    for (uint32_t i = 0; i < task->n_outputs; i++)
        allocated += s->tasks->buffers[task->first_output + i].bytes;
    StepId step = profile_insert(&s->profile, run, allocated, !task->fused);
    if (task->scratch)
        profile_add_freed(&s->profile, step, task->scratch);
    for (uint32_t i = 0; i < task->n_inputs; i++)
        add_touch(s, task_inputs(s->tasks, task)[i], (Touch){run, step});
    for (uint32_t i = 0; i < task->n_outputs; i++)
        add_touch(s, task->first_output + i, (Touch){run, step, .makes = true});
    count_run(s, run, 1);
}

// Only runs with an output are ever deleted.
static void delete_run(Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    StepId step = 0;
    for (uint32_t i = 0; i < task->n_inputs; i++)
        remove_touch(s, task_inputs(s->tasks, task)[i], run);
    for (uint32_t i = 0; i < task->n_outputs; i++)
        step = remove_touch(s, task->first_output + i, run);
    profile_remove(&s->profile, step);
    count_run(s, run, -1);
}

// If the copy of the buffer that comes before `run` has no reader, its maker may be dead.
static void suspect_maker(Schedule *s, BufferId b, Run run) {
    const Touches *touches = &s->touches[b];
    uint32_t index = touch_search(touches, run);
    if (index > 0 && touches->items[index - 1].makes && !touch_reads(touches, index))
        VEC_PUSH(s->arena, s->pending, touches->items[index - 1].run);
}

static bool is_dead(const Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    if (!run_is_rerun(run) && task->required)
        return false;
    for (uint32_t i = 0; i < task->n_outputs; i++) {
        const Touches *touches = &s->touches[task->first_output + i];
        uint32_t index = touch_search(touches, run);
        bool present = index < touches->count && touches->items[index].run == run;
        if (!present || touch_reads(touches, index + 1))
            return false;
    }
    return true;
}

static void drop(Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    delete_run(s, run);
    VEC_PUSH(s->arena, s->journal, (Change){run, false});
    for (uint32_t i = 0; i < task->n_inputs; i++)
        suspect_maker(s, task_inputs(s->tasks, task)[i], run);
}

static void drop_dead(Schedule *s) {
    while (s->pending.count) {
        Run run = VEC_POP(s->pending);
        if (is_dead(s, run))
            drop(s, run);
    }
}

void schedule_add(Schedule *s, const Run *runs, uint32_t count) {
    s->journal.count = 0;
    for (uint32_t r = 0; r < count; r++) {
        insert_run(s, runs[r]);
        VEC_PUSH(s->arena, s->journal, (Change){runs[r], true});
    }
    for (uint32_t r = 0; r < count; r++) {
        const Task *task = &s->tasks->of[run_task(runs[r])];
        for (uint32_t i = 0; i < task->n_outputs; i++)
            suspect_maker(s, task->first_output + i, runs[r]);
    }
    drop_dead(s);
}

void schedule_remove(Schedule *s, Run run) {
    s->journal.count = 0;
    drop(s, run);
    drop_dead(s);
}

void schedule_undo(Schedule *s) {
    while (s->journal.count) {
        Change change = VEC_POP(s->journal);
        if (change.added)
            delete_run(s, change.run);
        else
            insert_run(s, change.run);
    }
}

// Whether a later run reads the copies that the task would make in its own slot.
static bool is_awaited(const Schedule *s, const Task *task) {
    for (uint32_t i = 0; i < task->n_outputs; i++)
        if (touch_reads(&s->touches[task->first_output + i], 0))
            return true;
    return false;
}

void schedule_load(Schedule *s, const Runs *reruns) {
    const Tasks *tasks = s->tasks;
    profile_clear(&s->profile);
    for (BufferId b = 0; b < tasks->n_buffers; b++)
        s->touches[b].count = 0;
    memset(s->reruns, 0, tasks->count);
    s->cost = 0;
    for (TaskId t = 0, r = 0; t < tasks->count; t++) {
        for (; r < reruns->count && run_slot(reruns->items[r]) == t; r++)
            insert_run(s, reruns->items[r]);
        if (tasks->of[t].required)
            insert_run(s, run_of(t, t));
    }
    for (TaskId t = tasks->boundary; t-- > 0;)
        if (!tasks->of[t].required && is_awaited(s, &tasks->of[t]))
            insert_run(s, run_of(t, t));
}

static int earliest_first(const void *left, const void *right) {
    Run a = *(const Run *)left, b = *(const Run *)right;
    return (a > b) - (a < b);
}

static Runs sorted(Runs runs) {
    if (runs.count)
        qsort(runs.items, runs.count, sizeof(Run), earliest_first);
    return runs;
}

static void collect_reruns(Arena *arena, const Step *steps, StepId id, Runs *runs) {
    for (; id; id = steps[id].child[1]) {
        collect_reruns(arena, steps, steps[id].child[0], runs);
        if (run_is_rerun(steps[id].key))
            VEC_PUSH(arena, *runs, steps[id].key);
    }
}

Runs schedule_reruns(Arena *arena, const Schedule *s) {
    Runs runs = {0};
    collect_reruns(arena, s->profile.steps.items, s->profile.root, &runs);
    return runs;
}

Runs reruns_on_demand(Arena *arena, const Tasks *tasks, const bool *recomputed) {
    Runs runs = {0};
    Arena *scratch = arena_new(arena);
    TaskId *slot = node_table(scratch, tasks->count); // of each task's first reader
    for (TaskId t = tasks->count; t-- > 0;) {
        if (t >= tasks->boundary)
            slot[t] = t;
        else if (recomputed[t] && slot[t] != NO_TASK)
            VEC_PUSH(arena, runs, run_of(slot[t], t));
        else
            continue;
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++) {
            TaskId maker = tasks->buffers[task_inputs(tasks, &tasks->of[t])[i]].maker;
            if (slot[t] < slot[maker])
                slot[maker] = slot[t];
        }
    }
    arena_free(scratch);
    return sorted(runs);
}
