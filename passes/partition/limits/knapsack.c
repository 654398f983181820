#include "passes/partition/limits/knapsack.h"

#include "support/arith.h"

// The costs are divided into this many slots, or fewer if there are many groups. With very many,
// the hull's own steps are fine enough.
enum { MOST_SLOTS = 1024, FEWEST_SLOTS = 64, SLOT_VISITS = 400000 };

// The best choice so far whose cost falls in one slot.
typedef struct Slot {
    Cut cut;
    double cost;
    uint32_t unsavable;
    bool filled;
} Slot;

// A buffer that the present group makes or reads, whose fate depends on earlier groups.
typedef struct Link {
    BufferId buffer;
    TaskId needy; // its maker, if only an earlier group could read that task's results; or NO_TASK
    bool made;
} Link;

typedef struct Knapsack {
    Arena *scratch;
    const Items *items;
    const Tasks *tasks;
    uint32_t n_slots, words; // of a set of groups
    double slot_width;
    Slot *slots;
    uint64_t *sets; // by slot

    U32Vec *readers;    // by buffer: the groups so far that read it
    bool *always_read;  // by buffer: the backward reads it
    uint32_t *group_of; // by task
    Slot step;          // what taking the present group changes in any case
    VEC(Link) links;
} Knapsack;

static void count_buffer(const Knapsack *k, Slot *slot, BufferId b, int sign) {
    const Buffer *buffer = &k->tasks->buffers[b];
    if (buffer->savable)
        slot->cut.saved_bytes += sign * buffer->bytes;
    else
        slot->unsavable += (uint32_t)sign;
}

static bool group_reads(const Knapsack *k, BufferId b, uint32_t group) {
    return k->readers[b].count && VEC_LAST(k->readers[b]) == group;
}

static uint32_t earlier_readers(const Knapsack *k, BufferId b, uint32_t group) {
    return k->readers[b].count - group_reads(k, b, group);
}

static void describe_outputs(Knapsack *k, TaskId t, uint32_t group) {
    const Task *task = &k->tasks->of[t];
    BufferId end = task->first_output + task->n_outputs;
    TaskId needy = t;
    for (BufferId b = task->first_output; b < end; b++)
        needy = k->always_read[b] || group_reads(k, b, group) ? NO_TASK : needy;
    for (BufferId b = task->first_output; b < end; b++) {
        if (k->always_read[b])
            count_buffer(k, &k->step, b, -1);
        else if (needy != NO_TASK || earlier_readers(k, b, group))
            VEC_PUSH(k->scratch, k->links, (Link){b, needy, true});
    }
}

static void describe_inputs(Knapsack *k, TaskId t, uint32_t group) {
    const Task *task = &k->tasks->of[t];
    for (uint32_t i = 0; i < task->n_inputs; i++) {
        BufferId b = task_inputs(k->tasks, task)[i];
        if (k->always_read[b] || group_reads(k, b, group))
            continue;
        VEC_PUSH(k->scratch, k->readers[b], group);
        if (k->group_of[k->tasks->buffers[b].maker] == group)
            continue;
        if (earlier_readers(k, b, group))
            VEC_PUSH(k->scratch, k->links, (Link){b, NO_TASK, false});
        else
            count_buffer(k, &k->step, b, 1);
    }
}

// The group that starts at position `from`. Returns where it ends.
static uint32_t describe_group(Knapsack *k, uint32_t from) {
    const Items *items = k->items;
    uint32_t group = items->group_at[from], to = from;
    k->step = (Slot){0};
    k->links.count = 0;
    for (; to < items->count && items->group_at[to] == group; to++) {
        TaskId t = items->empty.order[to];
        describe_outputs(k, t, group);
        describe_inputs(k, t, group);
        k->step.cost += items->costs[t];
        cut_add_task(&k->step.cut, &k->tasks->of[t]);
    }
    return to;
}

static bool set_reads(const Knapsack *k, const uint64_t *set, BufferId b) {
    for (uint32_t i = 0; i < k->readers[b].count; i++)
        if (set_has_group(set, k->readers[b].items[i]))
            return true;
    return false;
}

// Adds the present group to a choice. False if nothing would read one of its tasks.
static bool take_group(const Knapsack *k, const uint64_t *set, Slot *slot) {
    bool is_read = false;
    for (uint32_t i = 0; i < k->links.count; i++) {
        const Link *link = &k->links.items[i];
        bool read = set_reads(k, set, link->buffer);
        if (read == link->made)
            count_buffer(k, slot, link->buffer, link->made ? -1 : 1);
        is_read |= read;
        if (i + 1 < k->links.count && link[1].needy == link->needy)
            continue;
        if (link->needy != NO_TASK && !is_read)
            return false;
        is_read = false;
    }
    slot->cost += k->step.cost;
    slot->unsavable += k->step.unsavable;
    slot->cut.saved_bytes += k->step.cut.saved_bytes;
    slot->cut.cost += k->step.cut.cost;
    slot->cut.flops = sat_add(slot->cut.flops, k->step.cut.flops);
    slot->cut.seconds += k->step.cut.seconds;
    return true;
}

static bool saves_less(const Slot *a, const Slot *b) {
    if (!b->filled || a->unsavable != b->unsavable)
        return !b->filled || a->unsavable < b->unsavable;
    return a->cut.saved_bytes < b->cut.saved_bytes ||
           (a->cut.saved_bytes == b->cut.saved_bytes && a->cost < b->cost);
}

static void offer_group(Knapsack *k, uint32_t group) {
    for (uint32_t from = k->n_slots; from-- > 0;) {
        if (!k->slots[from].filled)
            continue;
        Slot slot = k->slots[from];
        const uint64_t *set = k->sets + (size_t)from * k->words;
        if (!take_group(k, set, &slot))
            continue;
        uint32_t to = (uint32_t)min_i64((int64_t)(slot.cost / k->slot_width), k->n_slots - 1);
        if (!saves_less(&slot, &k->slots[to]))
            continue;
        k->slots[to] = slot;
        uint64_t *grown = k->sets + (size_t)to * k->words;
        memmove(grown, set, k->words * sizeof *set);
        grown[group / 64] |= (uint64_t)1 << group % 64;
    }
}

static void find_readers(Knapsack *k) {
    const Tasks *tasks = k->tasks;
    k->readers = NEW(k->scratch, U32Vec, tasks->n_buffers);
    k->always_read = NEW(k->scratch, bool, tasks->n_buffers);
    k->group_of = node_table(k->scratch, tasks->boundary);
    for (TaskId t = tasks->boundary; t < tasks->count; t++)
        for (uint32_t i = 0; i < tasks->of[t].n_inputs; i++)
            k->always_read[task_inputs(tasks, &tasks->of[t])[i]] = true;
    for (uint32_t i = 0; i < k->items->count; i++)
        k->group_of[k->items->empty.order[i]] = k->items->group_at[i];
}

Cuts knapsack_cuts(Arena *arena, const Items *items) {
    Cuts cuts = {0};
    double total = 0;
    for (uint32_t i = 0; i < items->count; i++)
        total += items->costs[items->empty.order[i]];
    uint32_t n_groups = items->count ? items->group_at[items->count - 1] + 1 : 0;
    if (!(total > 0) || SLOT_VISITS / n_groups < FEWEST_SLOTS)
        return cuts;
    Knapsack k = {arena_new(arena), items, items->tasks,
                  .n_slots = (uint32_t)min_i64(MOST_SLOTS, SLOT_VISITS / n_groups),
                  .words = (n_groups + 63) / 64};
    k.slot_width = total / k.n_slots;
    k.slots = NEW(k.scratch, Slot, k.n_slots);
    k.sets = NEW(arena, uint64_t, (size_t)k.n_slots * k.words);
    k.slots[0] = (Slot){items->empty, 0, items->unsavable, true};
    find_readers(&k);
    for (uint32_t from = 0, group = 0; from < items->count; group++) {
        from = describe_group(&k, from);
        offer_group(&k, group);
    }
    for (uint32_t i = 0; i < k.n_slots; i++) {
        Cut cut = k.slots[i].cut;
        cut.length = items->count;
        cut.group_at = items->group_at;
        cut.groups = k.sets + (size_t)i * k.words;
        if (k.slots[i].filled && !k.slots[i].unsavable)
            VEC_PUSH(arena, cuts, cut);
    }
    arena_free(k.scratch);
    return cuts;
}
