// A schedule is a set of runs of tasks. It keeps its cost and its memory profile exact while runs
// are added and removed.
//
// A run is a pair (slot, task): the task runs just before task number `slot`, or is that task. A
// run in a later slot than its own is a recomputation. A read means the buffer's latest copy,
// and a copy lives until its last read.
#pragma once

#include "passes/partition/limits/profile.h"
#include "passes/partition/limits/tasks.h"

typedef uint64_t Run; // compares by time

static inline Run run_of(TaskId slot, TaskId task) {
    return (Run)slot << 32 | task;
}

static inline TaskId run_slot(Run run) {
    return (TaskId)(run >> 32);
}

static inline TaskId run_task(Run run) {
    return (TaskId)run;
}

static inline bool run_is_rerun(Run run) {
    return run_slot(run) != run_task(run);
}

typedef VEC(Run) Runs;

// A run that reads a buffer, or makes it.
typedef struct BufferUse {
    Run run;
    EntryId step;
    bool makes, frees;
} BufferUse;

typedef VEC(BufferUse) BufferUses; // in order of time

typedef struct JournalEntry {
    Run run;
    bool added;
} JournalEntry;

typedef struct Schedule {
    Arena *arena;
    const Tasks *tasks;
    Profile profile;
    BufferUses *uses; // by buffer
    uint8_t *reruns;  // by task
    int64_t cost;     // of all runs but those that are required
    VEC(JournalEntry) journal;
    Runs pending;
    uint32_t load; // tells this start from all others of the search
    uint64_t work; // grows with every operation: a clock that is the same on every machine
} Schedule;

Schedule *schedule_new(Arena *arena, const Tasks *tasks);
// Starts again with these reruns, and the runs in their own slots that are required or then needed.
void schedule_load(Schedule *s, const Runs *reruns);
// The reruns, in order.
Runs schedule_reruns(Arena *arena, const Schedule *s);
// The reruns that bring back each of the `recomputed` tasks once, just before it is needed.
Runs reruns_on_demand(Arena *arena, const Tasks *tasks, const bool *recomputed);

// Adds runs whose inputs have earlier copies, then drops the runs that nothing needs any more.
void schedule_add(Schedule *s, const Run *runs, uint32_t count);
// Removes a rerun whose readers can use an earlier copy, and drops likewise.
void schedule_remove(Schedule *s, Run run);
// Takes back the latest schedule_add or schedule_remove.
void schedule_undo(Schedule *s);

// The index of the first use that is not before `run`. It has no branch that depends on the data.
static inline uint32_t use_search(const BufferUses *uses, Run run) {
    uint32_t low = 0, left = uses->count;
    for (; left > 1; left -= left / 2)
        low += uses->items[low + left / 2 - 1].run < run ? left / 2 : 0;
    return low + (left && uses->items[low].run < run);
}

// Whether there is a use at that index, and it is a read.
static inline bool use_reads(const BufferUses *uses, uint32_t index) {
    return index < uses->count && !uses->items[index].makes;
}
