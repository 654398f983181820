#include "passes/partition/limits/moves.h"

#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_CHAIN = 48, // the tasks that one move may run again
    REMEMBERED = 3,     // how many reruns of a task have their obstacles kept
    MOST_DROPPED = 6,   // with one of them, or it is not kept
    MOST_INPUTS = 32,   // the buffers that it may need besides those that are alive anyway
    // A buffer is not worth a move if the limit is this many times its size, and this many times
    // the sum of all that are no larger.
    NEGLIGIBLE = 1 << 14,
    NEGLIGIBLE_TOGETHER = 1 << 7,
};

typedef struct Ranked {
    uint32_t id;
    double key;
} Ranked;

// The tasks that run again in one slot to make a buffer there, which is then not held at the peak.
typedef struct RerunChain {
    Run peak;
    TaskId slot;
    Run runs[LONGEST_CHAIN];
    uint32_t length;
    int64_t gain, cost; // the bytes that it frees at the peak, and what its tasks cost
} RerunChain;

// Why a rerun could not be taken back. Most tries fail in the same way at every limit. As long as
// no move has touched the buffers involved, another try would raise memory just as much.
typedef struct Obstacle {
    uint32_t load, move; // when it was tried
    Run run;
    Run step;     // where memory went over the limit
    int64_t rise; // by how much the try raised it there
    uint32_t work, n_dropped;
    TaskId dropped[MOST_DROPPED];
} Obstacle;

struct LocalSearch {
    Arena *arena;
    const Tasks *tasks;
    Ranked *by_size;  // the buffers that can be made again, largest first
    Ranked *by_price; // their producers, dearest per byte first
    double *rest;     // by position in by_size: the bytes from there on
    uint32_t n_buffers, n_tasks;
    VEC(Ranked) candidates;
    uint32_t *seen; // by buffer: the number of the last chain that dealt with it
    uint32_t chain_number;
    Obstacle *obstacles; // REMEMBERED for each task
    uint32_t *touched;   // by task: the last move that changed the uses of its outputs
    uint32_t moves;
    // The inputs of the chain being planned that are not alive at the peak already: those that
    // could be kept until the chain runs, and those that cannot, which it must make as well.
    U32Vec kept, missing;
};

static int lowest_key_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->id < b->id) - (a->id > b->id);
}

LocalSearch *local_search_new(Arena *arena, const Tasks *tasks) {
    LocalSearch *m = NEW(arena, LocalSearch, 1);
    *m = (LocalSearch){arena,
                       tasks,
                       NEW_RAW(arena, Ranked, tasks->n_buffers),
                       NEW_RAW(arena, Ranked, tasks->boundary),
                       .seen = NEW(arena, uint32_t, tasks->n_buffers),
                       .touched = NEW(arena, uint32_t, tasks->count),
                       .obstacles = NEW(arena, Obstacle, (size_t)tasks->boundary * REMEMBERED)};
    for (TaskId t = 0; t < tasks->boundary; t++) {
        const Task *task = &tasks->of[t];
        if (!task->most_reruns || !task->n_outputs)
            continue;
        double bytes = 1;
        for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++) {
            bytes += (double)tasks->buffers[b].bytes;
            if (!tasks->buffers[b].returned)
                m->by_size[m->n_buffers++] = (Ranked){b, -(double)tasks->buffers[b].bytes};
        }
        m->by_price[m->n_tasks++] = (Ranked){t, -(double)task->cost / bytes};
    }
    qsort(m->by_size, m->n_buffers, sizeof(Ranked), lowest_key_first);
    qsort(m->by_price, m->n_tasks, sizeof(Ranked), lowest_key_first);
    m->rest = NEW(arena, double, (size_t)m->n_buffers + 1);
    for (uint32_t i = m->n_buffers; i-- > 0;)
        m->rest[i] = m->rest[i + 1] - m->by_size[i].key;
    return m;
}

// The read that a buffer is waiting for while `now` runs, or NULL.
static const BufferUse *awaited_read(const Schedule *s, BufferId b, Run now) {
    const BufferUses *uses = &s->uses[b];
    if (!uses->count || uses->items[uses->count - 1].run <= now)
        return NULL;
    uint32_t index = use_search(uses, now);
    bool waits = index > 0 && use_reads(uses, index) && uses->items[index].run != now;
    return waits ? &uses->items[index] : NULL;
}

// Whether the copy that comes before use `index` can serve a read in the backward.
static bool can_keep(const Schedule *s, BufferId b, uint32_t index) {
    if (index == 0)
        return false;
    return s->tasks->buffers[b].savable ||
           run_slot(s->uses[b].items[index - 1].run) > s->tasks->boundary;
}

static bool can_rerun(const Schedule *s, const RerunChain *chain, TaskId t) {
    const Task *task = &s->tasks->of[t];
    if (!task->most_reruns || run_of(chain->slot, t) <= chain->peak)
        return false;
    const BufferUses *uses = &s->uses[task->first_output];
    uint32_t index = use_search(uses, run_of(chain->slot, t));
    if (index < uses->count && uses->items[index].run == run_of(chain->slot, t))
        return false;
    return s->reruns[t] < task->most_reruns;
}

static bool remove_buffer(U32Vec *set, BufferId b) {
    for (uint32_t i = 0; i < set->count; i++)
        if (set->items[i] == b) {
            set->items[i] = set->items[--set->count];
            return true;
        }
    return false;
}

// The chain makes the buffer, so no earlier copy has to wait for it or for a later reader.
static void chain_make(LocalSearch *m, const Schedule *s, RerunChain *chain, BufferId b) {
    const TaskBuffer *buffer = &m->tasks->buffers[b];
    remove_buffer(&m->missing, b);
    if (remove_buffer(&m->kept, b))
        chain->gain += buffer->bytes;
    const BufferUse *read = awaited_read(s, b, chain->peak);
    if (read && run_slot(read->run) >= chain->slot && !buffer->returned)
        chain->gain += buffer->bytes;
    m->seen[b] = m->chain_number;
}

static void chain_read(LocalSearch *m, const Schedule *s, RerunChain *chain, BufferId b) {
    if (m->seen[b] == m->chain_number)
        return;
    m->seen[b] = m->chain_number;
    const TaskBuffer *buffer = &m->tasks->buffers[b];
    const BufferUses *uses = &s->uses[b];
    uint32_t index = use_search(uses, run_of(chain->slot, buffer->producer) + 1);
    if (!can_keep(s, b, index)) {
        VEC_PUSH(m->arena, m->missing, b);
    } else if (!buffer->returned && !use_reads(uses, index) &&
               uses->items[index - 1].run < chain->peak) {
        VEC_PUSH(m->arena, m->kept, b);
        chain->gain -= buffer->bytes;
    }
}

static void chain_add(LocalSearch *m, const Schedule *s, RerunChain *chain, TaskId t) {
    const Task *task = &m->tasks->of[t];
    chain->runs[chain->length++] = run_of(chain->slot, t);
    chain->cost += task->cost;
    for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++)
        chain_make(m, s, chain, b);
    for (uint32_t i = 0; i < task->n_inputs; i++)
        chain_read(m, s, chain, task_inputs(m->tasks, task)[i]);
}

// The producer of a buffer that the chain lacks, or else of the largest that it keeps alive.
static TaskId chain_next(const LocalSearch *m, const Schedule *s, const RerunChain *chain) {
    const TaskBuffer *buffers = s->tasks->buffers;
    if (chain->length == LONGEST_CHAIN || m->kept.count + m->missing.count > MOST_INPUTS)
        return NO_TASK;
    if (m->missing.count)
        return buffers[m->missing.items[0]].producer;
    TaskId next = NO_TASK;
    int64_t largest = 0;
    for (uint32_t i = 0; i < m->kept.count; i++) {
        const TaskBuffer *buffer = &buffers[m->kept.items[i]];
        if (buffer->bytes > largest &&
            s->reruns[buffer->producer] < s->tasks->of[buffer->producer].most_reruns) {
            largest = buffer->bytes;
            next = buffer->producer;
        }
    }
    return next;
}

// Finds the best chain for a buffer, and returns its cost per byte: INFINITY if there is none.
static double plan_chain(LocalSearch *m, Schedule *s, BufferId b, Run peak, RerunChain *chain) {
    const BufferUse *read = awaited_read(s, b, peak);
    if (!read || run_slot(read->run) <= m->tasks->boundary)
        return INFINITY;
    chain->peak = peak;
    chain->slot = run_slot(read->run);
    chain->length = m->kept.count = m->missing.count = 0;
    chain->gain = chain->cost = 0;
    m->chain_number++;
    const TaskBuffer *buffer = &m->tasks->buffers[b];
    const Task *producer = &m->tasks->of[buffer->producer];
    // A run that has had no reader yet only moves.
    if (read[-1].makes && producer->n_outputs == 1 &&
        (run_is_rerun(read[-1].run) || !producer->required))
        chain->cost = 1 - producer->cost;
    double best = INFINITY;
    uint32_t best_length = 0;
    for (TaskId t = buffer->producer; t != NO_TASK && can_rerun(s, chain, t);
         t = chain_next(m, s, chain)) {
        chain_add(m, s, chain, t);
        s->work += 4 + m->tasks->of[t].n_inputs + m->tasks->of[t].n_outputs;
        double cost = (double)chain->cost;
        if (!m->missing.count && chain->gain > 0 && cost / (double)chain->gain < best) {
            best = cost / (double)chain->gain;
            best_length = chain->length;
        }
        if (cost >= best * (double)buffer->bytes)
            break;
    }
    chain->length = best_length;
    // Of two equal moves, the one that frees the buffer for longer helps with more peaks.
    double span = (double)(chain->slot - run_slot(read[-1].run)) / m->tasks->count;
    return best * (1 - 0.2 * span);
}

static bool is_worth_a_move(const LocalSearch *m, uint32_t position, int64_t limit) {
    return -m->by_size[position].key * NEGLIGIBLE > (double)limit ||
           m->rest[position] * NEGLIGIBLE_TOGETHER > (double)limit;
}

static void find_candidates(LocalSearch *m, Schedule *s, Run peak, int64_t limit) {
    m->candidates.count = 0;
    RerunChain chain;
    for (uint32_t i = 0; i < m->n_buffers && is_worth_a_move(m, i, limit); i++) {
        double price = plan_chain(m, s, m->by_size[i].id, peak, &chain);
        if (!isinf(price))
            VEC_PUSH(m->arena, m->candidates, (Ranked){m->by_size[i].id, price});
        s->work++;
    }
    if (m->candidates.count)
        qsort(m->candidates.items, m->candidates.count, sizeof(Ranked), lowest_key_first);
    s->work += 8 * (uint64_t)m->candidates.count;
}

// The schedule's latest change stays.
static void keep_move(LocalSearch *m, const Schedule *s) {
    m->moves++;
    for (uint32_t k = 0; k < s->journal.count; k++) {
        TaskId t = run_task(s->journal.items[k].run);
        const Task *task = &m->tasks->of[t];
        m->touched[t] = m->moves;
        for (uint32_t i = 0; i < task->n_inputs; i++)
            m->touched[m->tasks->buffers[task_inputs(m->tasks, task)[i]].producer] = m->moves;
    }
}

// Makes moves until the step at the peak is within the limit. Returns whether it made any.
static bool lower_once(LocalSearch *m, Schedule *s, int64_t limit) {
    Run peak = profile_peak_key(&s->profile);
    int64_t ceiling = profile_peak(&s->profile), level = ceiling;
    find_candidates(m, s, peak, limit);
    double first_price = INFINITY;
    RerunChain chain;
    for (uint32_t i = 0; i < m->candidates.count && level > limit; i++) {
        const Ranked *candidate = &m->candidates.items[i];
        // The moves made so far may have opened cheaper ones, or spoilt this one.
        if (candidate->key > 1.5 * first_price)
            break;
        if (plan_chain(m, s, candidate->id, peak, &chain) > 1.01 * candidate->key)
            continue;
        schedule_add(s, chain.runs, chain.length);
        int64_t lowered = profile_at(&s->profile, peak);
        if (lowered >= level || profile_peak(&s->profile) > ceiling) {
            schedule_undo(s);
            continue;
        }
        keep_move(m, s);
        level = lowered;
        first_price = fmin(first_price, candidate->key);
    }
    return level < ceiling;
}

bool lower_peak(LocalSearch *m, Schedule *s, int64_t limit, uint64_t deadline) {
    while (profile_peak(&s->profile) > limit)
        if (s->work > deadline || !lower_once(m, s, limit))
            return false;
    return true;
}

// Whether every reader of the run could use an earlier copy instead. `first` is the run's place
// among the uses of its first output.
static bool is_removable(const Schedule *s, Run run, uint32_t first) {
    const Task *task = &s->tasks->of[run_task(run)];
    for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++) {
        uint32_t index = b == task->first_output ? first : use_search(&s->uses[b], run);
        if (use_reads(&s->uses[b], index + 1) && !can_keep(s, b, index))
            return false;
    }
    return true;
}

static bool still_holds(const LocalSearch *m, const Schedule *s, const Obstacle *known, Run run) {
    if (known->load != s->load || known->run != run)
        return false;
    TaskId at = run_task(known->step);
    if ((run_is_rerun(known->step) || !m->tasks->of[at].required) && m->touched[at] > known->move)
        return false;
    for (uint32_t k = 0; k < known->n_dropped; k++) {
        const Task *task = &m->tasks->of[known->dropped[k]];
        if (m->touched[known->dropped[k]] > known->move)
            return false;
        for (uint32_t i = 0; i < task->n_inputs; i++)
            if (m->touched[m->tasks->buffers[task_inputs(m->tasks, task)[i]].producer] >
                known->move)
                return false;
    }
    return true;
}

// Removes the rerun if that fits.
static void try_removal(LocalSearch *m, Schedule *s, Run run, int64_t limit, Obstacle *known) {
    if (still_holds(m, s, known, run) &&
        profile_at(&s->profile, known->step) + known->rise > limit) {
        s->work += known->work;
        return;
    }
    uint64_t before = s->work;
    schedule_remove(s, run);
    int64_t peak = profile_peak(&s->profile);
    if (peak <= limit) {
        keep_move(m, s);
        return;
    }
    if (s->journal.count > MOST_DROPPED) {
        schedule_undo(s);
        return;
    }
    *known = (Obstacle){s->load, m->moves, run, profile_peak_key(&s->profile)};
    for (; known->n_dropped < s->journal.count; known->n_dropped++)
        known->dropped[known->n_dropped] = run_task(s->journal.items[known->n_dropped].run);
    schedule_undo(s);
    known->rise = peak - profile_at(&s->profile, known->step);
    known->work = (uint32_t)(s->work - before);
}

// Tries each of the task's reruns, from the last.
static void drop_reruns_of(LocalSearch *m, Schedule *s, TaskId t, int64_t limit) {
    const BufferUses *uses = &s->uses[s->tasks->of[t].first_output];
    for (uint32_t index = uses->count, tried = 0; s->reruns[t]; tried++) {
        while (index > 0 && !uses->items[index - 1].makes)
            index--;
        if (index == 0 || !run_is_rerun(uses->items[--index].run))
            return;
        Run run = uses->items[index].run;
        if (!is_removable(s, run, index))
            continue;
        try_removal(m, s, run, limit, &m->obstacles[(size_t)t * REMEMBERED + tried % REMEMBERED]);
        index = use_search(uses, run);
    }
}

void drop_reruns(LocalSearch *m, Schedule *s, int64_t limit, uint64_t deadline) {
    for (uint32_t i = 0; i < m->n_tasks && s->work <= deadline; i++)
        if (s->reruns[m->by_price[i].id])
            drop_reruns_of(m, s, m->by_price[i].id, limit);
}
