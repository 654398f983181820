#include "passes/partition/limits/schedule.h"

Schedule *schedule_new(Arena *arena, const Tasks *tasks) {
    Schedule *s = NEW(arena, Schedule, 1);
    *s = (Schedule){.arena = arena, .tasks = tasks, .profile = {.arena = arena}};
    s->uses = NEW(arena, BufferUses, tasks->n_buffers);
    s->reruns = NEW(arena, uint8_t, tasks->count);
    // Room for the uses that there are when nothing is recomputed.
    for (TaskId t = 0; t < tasks->count; t++)
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++)
            s->uses[task_inputs(tasks, &tasks->of[t])[i]].capacity++;
    for (BufferId b = 0; b < tasks->n_buffers; b++)
        s->uses[b].items = NEW_RAW(arena, BufferUse, ++s->uses[b].capacity);
    return s;
}

// Whether the use is of the copy that the forward returns.
static bool is_returned_copy(const Schedule *s, BufferId b, uint32_t index) {
    const BufferUse *uses = s->uses[b].items;
    while (index > 0 && !uses[index].makes)
        index--;
    return uses[index].makes && !run_is_rerun(uses[index].run);
}

static inline void set_frees(Schedule *s, BufferId b, BufferUse *use, bool frees) {
    if (use->frees == frees)
        return;
    use->frees = frees;
    const TaskBuffer *buffer = &s->tasks->buffers[b];
    int64_t bytes = frees ? buffer->bytes : -buffer->bytes;
    if (use->run == run_of(buffer->reused_by, buffer->reused_by))
        profile_add_allocated(&s->profile, use->step, -bytes);
    else
        profile_add_freed(&s->profile, use->step, bytes);
}

// Decides again which uses free the buffer, after a change at `index`.
static inline void settle(Schedule *s, BufferId b, uint32_t index) {
    BufferUses *uses = &s->uses[b];
    if (s->tasks->buffers[b].returned) {
        for (uint32_t i = index ? index - 1 : 0; i < uses->count; i++)
            set_frees(s, b, &uses->items[i], !use_reads(uses, i + 1) && !is_returned_copy(s, b, i));
        return;
    }
    if (index > 0)
        set_frees(s, b, &uses->items[index - 1], !use_reads(uses, index));
    if (index < uses->count)
        set_frees(s, b, &uses->items[index], !use_reads(uses, index + 1));
}

static inline void add_use(Schedule *s, BufferId b, BufferUse use) {
    BufferUses *uses = &s->uses[b];
    bool is_last = !uses->count || VEC_LAST(*uses).run < use.run;
    uint32_t index = is_last ? uses->count : use_search(uses, use.run), later = uses->count - index;
    VEC_PUSH(s->arena, *uses, use);
    if (later) {
        memmove(&uses->items[index + 1], &uses->items[index], later * sizeof(BufferUse));
        uses->items[index] = use;
    }
    settle(s, b, index);
    s->work += 8 + later / 8;
}

static EntryId remove_use(Schedule *s, BufferId b, Run run) {
    BufferUses *uses = &s->uses[b];
    uint32_t index = use_search(uses, run), later = --uses->count - index;
    EntryId step = uses->items[index].step;
    if (later)
        memmove(&uses->items[index], &uses->items[index + 1], later * sizeof(BufferUse));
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
    EntryId step = profile_insert(&s->profile, run, allocated, !task->fused);
    if (task->scratch)
        profile_add_freed(&s->profile, step, task->scratch);
    for (uint32_t i = 0; i < task->n_inputs; i++)
        add_use(s, task_inputs(s->tasks, task)[i], (BufferUse){run, step});
    for (uint32_t i = 0; i < task->n_outputs; i++)
        add_use(s, task->first_output + i, (BufferUse){run, step, .makes = true});
    count_run(s, run, 1);
}

// Only runs with an output are ever deleted.
static void delete_run(Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    EntryId step = 0;
    for (uint32_t i = 0; i < task->n_inputs; i++)
        remove_use(s, task_inputs(s->tasks, task)[i], run);
    for (uint32_t i = 0; i < task->n_outputs; i++)
        step = remove_use(s, task->first_output + i, run);
    profile_remove(&s->profile, step);
    count_run(s, run, -1);
}

// If the copy of the buffer that comes before `run` has no reader, its producer may be dead.
static void check_producer(Schedule *s, BufferId b, Run run) {
    const BufferUses *uses = &s->uses[b];
    uint32_t index = use_search(uses, run);
    if (index > 0 && uses->items[index - 1].makes && !use_reads(uses, index))
        VEC_PUSH(s->arena, s->pending, uses->items[index - 1].run);
}

static bool is_dead(const Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    if (!run_is_rerun(run) && task->required)
        return false;
    for (uint32_t i = 0; i < task->n_outputs; i++) {
        const BufferUses *uses = &s->uses[task->first_output + i];
        uint32_t index = use_search(uses, run);
        bool present = index < uses->count && uses->items[index].run == run;
        if (!present || use_reads(uses, index + 1))
            return false;
    }
    return true;
}

static void drop(Schedule *s, Run run) {
    const Task *task = &s->tasks->of[run_task(run)];
    delete_run(s, run);
    VEC_PUSH(s->arena, s->journal, (JournalEntry){run, false});
    for (uint32_t i = 0; i < task->n_inputs; i++)
        check_producer(s, task_inputs(s->tasks, task)[i], run);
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
        VEC_PUSH(s->arena, s->journal, (JournalEntry){runs[r], true});
    }
    for (uint32_t r = 0; r < count; r++) {
        const Task *task = &s->tasks->of[run_task(runs[r])];
        for (uint32_t i = 0; i < task->n_outputs; i++)
            check_producer(s, task->first_output + i, runs[r]);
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
        JournalEntry change = VEC_POP(s->journal);
        if (change.added)
            delete_run(s, change.run);
        else
            insert_run(s, change.run);
    }
}

// Whether a later run reads the copies that the task would make in its own slot.
static bool is_awaited(const Schedule *s, const Task *task) {
    for (uint32_t i = 0; i < task->n_outputs; i++)
        if (use_reads(&s->uses[task->first_output + i], 0))
            return true;
    return false;
}

void schedule_load(Schedule *s, const Runs *reruns) {
    const Tasks *tasks = s->tasks;
    profile_clear(&s->profile);
    for (BufferId b = 0; b < tasks->n_buffers; b++)
        s->uses[b].count = 0;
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

// Runs that are in the order of their tasks, in the order of time. A counting sort.
static Runs by_slot(Arena *arena, Arena *scratch, const Tasks *tasks, Runs runs) {
    uint32_t slots = tasks->count - tasks->boundary;
    uint32_t *start = NEW(scratch, uint32_t, (size_t)slots + 1);
    for (uint32_t i = 0; i < runs.count; i++)
        start[run_slot(runs.items[i]) - tasks->boundary + 1]++;
    for (uint32_t slot = 0; slot < slots; slot++)
        start[slot + 1] += start[slot];
    Runs sorted = {NEW_RAW(arena, Run, runs.count), runs.count, runs.count};
    for (uint32_t i = 0; i < runs.count; i++)
        sorted.items[start[run_slot(runs.items[i]) - tasks->boundary]++] = runs.items[i];
    return sorted;
}

Runs schedule_reruns(Arena *arena, const Schedule *s) {
    Arena *scratch = arena_new(arena);
    Runs runs = {NEW_RAW(scratch, Run, s->profile.steps.count)};
    for (TaskId t = 0; t < s->tasks->boundary; t++) {
        if (!s->reruns[t])
            continue;
        const BufferUses *uses = &s->uses[s->tasks->of[t].first_output];
        for (const BufferUse *use = uses->items; use < uses->items + uses->count; use++)
            if (use->makes && run_is_rerun(use->run))
                runs.items[runs.count++] = use->run;
    }
    runs = by_slot(arena, scratch, s->tasks, runs);
    arena_free(scratch);
    return runs;
}

Runs reruns_on_demand(Arena *arena, const Tasks *tasks, const bool *recomputed) {
    Arena *scratch = arena_new(arena);
    Run *end = NEW_RAW(scratch, Run, tasks->boundary) + tasks->boundary, *first = end;
    TaskId *slot = node_table(scratch, tasks->count); // of each task's first reader
    for (TaskId t = tasks->count; t-- > 0;) {
        if (t >= tasks->boundary)
            slot[t] = t;
        else if (recomputed[t] && slot[t] != NO_TASK)
            *--first = run_of(slot[t], t);
        else
            continue;
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++) {
            TaskId producer = tasks->buffers[task_inputs(tasks, &tasks->of[t])[i]].producer;
            if (slot[t] < slot[producer])
                slot[producer] = slot[t];
        }
    }
    Runs runs = by_slot(arena, scratch, tasks, (Runs){first, (uint32_t)(end - first)});
    arena_free(scratch);
    return runs;
}
