#include "passes/partition/limits/tasks.h"

#include "ir/effects.h"
#include "passes/partition/limits/reorder.h"
#include "passes/partition/plan.h"
#include "support/arith.h"
#include "target/bodies.h"
#include "target/fusion.h"

#include <math.h>

// Inductor fuses the copies of a loop that is repeated nearby, and runs what they read earlier to
// do so. A schedule with many repeats would not survive that. The run that a checkpoint asks for
// comes on top.
enum { MOST_RERUNS = 6, MOST_INDUCTOR_RERUNS = 2 };

// Under --objective=flops a byte of traffic counts as this many FLOPs: enough to break ties, and
// some ten thousand times less than its worth in time.
#define FLOPS_PER_BYTE (1.0 / 64)
// What is left of the traffic between two fused ops: their arithmetic is not quite free.
#define FUSED_SHARE 0.005
// A reduction takes a pass of its own over the data, even inside a kernel.
#define REDUCTION_SHARE 0.5
// An op on one more element takes about as long as this many bytes of traffic.
#define REPEAT_BYTES 0.5
#define LEAST_BROADCAST 16
// What even the smallest kernel takes. It keeps small values from being recomputed for little gain.
#define LAUNCH_SECONDS 2e-6

typedef struct TaskLister {
    Arena *arena;
    Tasks *tasks;
    const Problem *problem;
    const Graph *g;
    VEC(Task) list;
    VEC(TaskBuffer) buffers;
    U32Vec inputs;
    TaskId *last_reader;    // by buffer
    BufferId *of_storage;   // by storage
    U32Vec pending;         // the results of the task being added
    const int64_t *scratch; // by node
    int64_t largest_buffer; // what sizes are clamped to
} TaskLister;

static bool is_fused(const TaskLister *b, NodeId n) {
    return b->tasks->pricing->memory == MEMORY_INDUCTOR && n != NO_NODE &&
           node_lowering(&b->problem->sides.storage, n) != LOWERING_EXTERNAL;
}

static uint8_t reruns_allowed(const TaskLister *b, NodeId n) {
    const Choice *choice = &b->problem->of[n];
    const Op *op = b->g->nodes[n].op;
    bool declared = cost_declared(&b->tasks->pricing->costs, b->g, n) != NULL;
    if (choice->ban > BAN_LAST_FOR_SPEED && !(declared && choice->ban == BAN_OPAQUE))
        return 0;
    // What has no ban only because it is unclaimed, or because the user demands it, runs once.
    bool runs_once =
        b->problem->sides.of[n].ordered || op_has(op, OP_COLLECTIVE | OP_DATA_DEPENDENT) ||
        (!declared && op_has(op, OP_CUSTOM | OP_HIGHER_ORDER) && !bodies_have_known_cost(b->g, n));
    if (runs_once)
        return 1;
    if (b->tasks->pricing->memory == MEMORY_INDUCTOR)
        return MOST_INDUCTOR_RERUNS + (choice->demand != DEMAND_NONE);
    return MOST_RERUNS;
}

static BufferId buffer_of_storage(const TaskLister *b, NodeId n) {
    StorageId storage = b->problem->sides.storage.of[n];
    return storage == NO_STORAGE ? NO_BUFFER : b->of_storage[storage];
}

// Whether the node only gives another name to memory that exists, and can do so at any time.
static bool is_transparent(const TaskLister *b, NodeId n) {
    const Node *node = &b->g->nodes[n];
    const Choice *choice = &b->problem->of[n];
    if (node->op->code == OP_INPUT || node->op->code == OP_ATTR || node_is_item(node))
        return true;
    if (choice->side == SIDE_BACKWARD)
        return false;
    if (choice->form == FORM_SCALAR && op_has(node->op, OP_SCALAR | OP_METADATA))
        return true;
    return choice->form == FORM_VIEW || (op_has(node->op, OP_IS_VIEW) && !choice_can_save(choice));
}

static void add_input(TaskLister *b, BufferId buffer) {
    if (buffer == NO_BUFFER || b->last_reader[buffer] == b->list.count)
        return;
    b->last_reader[buffer] = b->list.count;
    VEC_PUSH(b->arena, b->inputs, buffer);
}

// Records where one result of `task` lies: in a new buffer, or in an earlier task's.
static void add_result(TaskLister *b, Task *task, NodeId n) {
    const StorageMap *map = &b->problem->sides.storage;
    const Choice *choice = &b->problem->of[n];
    StorageId storage = map->of[n];
    BufferId old = buffer_of_storage(b, n);
    if (choice->ban > BAN_LAST_FOR_SPEED && choice->ban != BAN_OPAQUE)
        task->most_reruns = 0;
    if (old != NO_BUFFER) {
        b->tasks->buffer_of[n] = old;
        // This name for it cannot be made again, so the memory must stay where it is. A body that
        // returns its operand is the exception: it returns the new copy when it runs again.
        TaskId producer = b->buffers.items[old].producer;
        if (producer < b->list.count && b->buffers.items[old].savable &&
            !node_runs_bodies(b->g, task->node))
            b->list.items[producer].most_reruns = 0;
        return;
    }
    if (choice->form == FORM_TUPLE || choice->form == FORM_NOTHING)
        return;
    bool fresh = storage != NO_STORAGE && map->storages[storage].kind == STORAGE_FRESH;
    if (!fresh && choice->side == SIDE_BACKWARD)
        return;
    int64_t bytes = fresh ? max_i64(0, min_i64(storage_bytes(map, storage), b->largest_buffer)) : 0;
    if (fresh)
        b->of_storage[storage] = b->buffers.count;
    b->tasks->buffer_of[n] = b->buffers.count;
    VEC_PUSH(b->arena, b->buffers,
             (TaskBuffer){b->list.count, NO_TASK, choice_can_save(choice), false, bytes});
    task->n_outputs++;
}

static void add_results(TaskLister *b, Task *task) {
    const Users *users = &b->problem->users;
    b->pending.count = 0;
    VEC_PUSH(b->arena, b->pending, task->node);
    for (uint32_t i = 0; i < b->pending.count; i++) {
        NodeId n = b->pending.items[i];
        add_result(b, task, n);
        for (uint32_t u = users->start[n]; u < users->start[n + 1]; u++)
            if (node_is_item(&b->g->nodes[users->list[u]]))
                VEC_PUSH(b->arena, b->pending, users->list[u]);
    }
}

static Task begin_task(const TaskLister *b, NodeId n) {
    return (Task){.node = n,
                  .first_input = b->inputs.count,
                  .first_output = b->buffers.count,
                  .required = true,
                  .fused = is_fused(b, n)};
}

static void end_task(TaskLister *b, Task *task) {
    task->n_inputs = b->inputs.count - task->first_input;
    VEC_PUSH(b->arena, b->list, *task);
}

// A draw that may be replayed reads the state that the generator had before it.
static BufferId add_generator_state(TaskLister *b, NodeId n) {
    const Problem *problem = b->problem;
    if (problem->of[n].side != SIDE_FORWARD || !problem->sides.of[n].ordered ||
        !node_is_random(b->g, n) || !reruns_allowed(b, n))
        return NO_BUFFER;
    Task task = begin_task(b, NO_NODE);
    task.n_outputs = 1;
    VEC_PUSH(b->arena, b->buffers,
             (TaskBuffer){b->list.count, NO_TASK, true, false, rng_state_bytes(b->g, n)});
    end_task(b, &task);
    return task.first_output;
}

static void add_node(TaskLister *b, NodeId n) {
    const Node *node = &b->g->nodes[n];
    const Choice *choice = &b->problem->of[n];
    BufferId *buffer_of = b->tasks->buffer_of;
    if (is_transparent(b, n)) {
        if (buffer_of[n] == NO_BUFFER)
            buffer_of[n] = buffer_of_storage(b, n);
        return;
    }
    BufferId state = add_generator_state(b, n);
    Task task = begin_task(b, n);
    task.scratch = min_i64(b->scratch[n], b->largest_buffer);
    add_input(b, state);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        add_input(b, buffer_of[node->inputs[slot]]);
    if (choice->side != SIDE_BACKWARD) {
        task.most_reruns = reruns_allowed(b, n);
        task.required = choice->side == SIDE_FORWARD;
    }
    add_results(b, &task);
    end_task(b, &task);
}

static void add_boundary(TaskLister *b) {
    b->tasks->boundary = b->list.count;
    for (BufferId buffer = 0; buffer < b->buffers.count; buffer++)
        b->tasks->total_bytes += b->buffers.items[buffer].bytes;
    Task task = begin_task(b, NO_NODE);
    end_task(b, &task);
}

static void add_return(TaskLister *b) {
    Task task = begin_task(b, NO_NODE);
    for (uint32_t i = 0; i < graph_n_outputs(b->g); i++) {
        NodeId n = graph_output_node(b->g, i);
        BufferId buffer = n == NO_NODE ? NO_BUFFER : b->tasks->buffer_of[n];
        if (i >= b->g->num_fwd_outputs)
            add_input(b, buffer);
        else if (buffer != NO_BUFFER)
            b->buffers.items[buffer].returned = true;
    }
    end_task(b, &task);
}

// By task: the bytes that a fused one really moves, to and from the tasks that do not fuse.
static double *fused_traffic(Arena *arena, const Tasks *tasks) {
    double *traffic = NEW(arena, double, tasks->count);
    bool *stored = NEW(arena, bool, tasks->n_buffers);
    for (TaskId t = 0; t < tasks->count; t++) {
        const Task *task = &tasks->of[t];
        for (uint32_t i = 0; i < task->n_inputs; i++) {
            BufferId input = task_inputs(tasks, task)[i];
            const TaskBuffer *buffer = &tasks->buffers[input];
            if (!tasks->of[buffer->producer].fused) {
                traffic[t] += (double)buffer->bytes;
            } else if (!task->fused && !stored[input]) {
                stored[input] = true;
                traffic[buffer->producer] += (double)buffer->bytes;
            }
        }
    }
    return traffic;
}

// By task: how many more elements than its own a fused one is computed for. Inductor inlines it in
// each kernel that broadcasts it, as it does the cosines of a rotary embedding.
static double *repeated_elements(Arena *arena, const Tasks *tasks) {
    const Graph *g = tasks->problem->joint;
    double *elements = NEW(arena, double, tasks->count);
    for (TaskId t = tasks->count; t-- > 0;) {
        const Task *task = &tasks->of[t];
        const Node *node = task->fused ? &g->nodes[task->node] : NULL;
        if (!node || !type_is_tensor(node->type) || op_has(node->op, OP_REDUCTION)) {
            elements[t] = 0;
            continue;
        }
        double own = (double)dim_hint(g->ctx, type_numel(g->ctx, node->type));
        double all = fmax(own, elements[t]);
        for (uint32_t i = 0; i < task->n_inputs; i++) {
            TaskId producer = tasks->buffers[task_inputs(tasks, task)[i]].producer;
            elements[producer] = fmax(elements[producer], all);
        }
        elements[t] = all >= LEAST_BROADCAST * own ? all - own : 0;
    }
    return elements;
}

static void set_costs(Arena *scratch, Tasks *tasks) {
    const Graph *g = tasks->problem->joint;
    const Pricing *pricing = tasks->pricing;
    const double *moved = fused_traffic(scratch, tasks);
    const double *repeated = repeated_elements(scratch, tasks);
    double *costs = NEW(scratch, double, tasks->boundary), total = 0;
    for (TaskId t = 0; t < tasks->boundary; t++) {
        Task *task = &tasks->of[t];
        if (task->node == NO_NODE)
            continue;
        double traffic = (double)node_traffic(g, task->node);
        bool reduces = op_has(g->nodes[task->node].op, OP_REDUCTION);
        if (task->fused)
            traffic = moved[t] + (reduces ? REDUCTION_SHARE : FUSED_SHARE) * traffic +
                      REPEAT_BYTES * repeated[t];
        task->flops = cost_flops(&pricing->costs, g, task->node);
        task->seconds = task->fused ? traffic / pricing->costs.device.bandwidth
                                    : cost_seconds(&pricing->costs, g, task->node);
        if (task->seconds > 0 &&
            (!task->fused || tasks->problem->of[task->node].ban == BAN_UNFUSED))
            task->seconds = fmax(task->seconds, LAUNCH_SECONDS);
        costs[t] = task_objective(tasks, task);
        if (pricing->objective == OBJECTIVE_FLOPS)
            costs[t] += FLOPS_PER_BYTE * traffic;
        total += costs[t];
    }
    tasks->cost_per_second = pricing->objective == OBJECTIVE_TIME && total > 0 ? 0x1p48 / total : 0;
    for (TaskId t = 0; t < tasks->boundary; t++)
        tasks->of[t].cost = 1 + (total > 0 ? (int64_t)(costs[t] / total * 0x1p48) : 0);
}

// It has every node, in the order that any plan gives those it keeps.
static Plan plan_saving_all(Arena *arena, const Problem *problem) {
    bool *saved = NEW_RAW(arena, bool, problem->joint->count);
    memset(saved, true, problem->joint->count);
    return plan_from_saved(arena, problem, saved);
}

Tasks tasks_build(Arena *arena, const Problem *problem, const Pricing *pricing) {
    const Graph *g = problem->joint;
    Arena *scratch = arena_new(arena);
    Tasks tasks = {
        .problem = problem, .pricing = pricing, .buffer_of = node_table(arena, g->count)};
    TaskLister b = {.arena = arena, .tasks = &tasks, .problem = problem, .g = g};
    b.last_reader = node_table(scratch, 2 * g->count);
    b.of_storage = node_table(scratch, problem->sides.storage.count);
    b.scratch = scratch_bytes(scratch, &problem->sides.storage, pricing->memory);
    b.largest_buffer = ((int64_t)1 << 59) / g->count;
    VEC_PUSH(arena, b.inputs, NO_BUFFER); // so that `inputs` is never NULL
    Plan order = plan_saving_all(scratch, problem);
    for (uint32_t i = 0; i < order.forward.count; i++)
        add_node(&b, order.forward.items[i]);
    add_boundary(&b);
    order.backward = reorder_backward(scratch, problem, order.backward);
    for (uint32_t i = 0; i < order.backward.count; i++)
        add_node(&b, order.backward.items[i]);
    add_return(&b);
    tasks.of = b.list.items;
    tasks.count = b.list.count;
    tasks.buffers = b.buffers.items;
    tasks.n_buffers = b.buffers.count;
    tasks.inputs = b.inputs.items;
    set_costs(scratch, &tasks);
    arena_free(scratch);
    return tasks;
}

void estimate_add(Estimate *e, const Tasks *tasks, TaskId t, int64_t count) {
    const Task *task = &tasks->of[t];
    e->cost += count * task->cost;
    e->flops = sat_add(e->flops, sat_mul(count, task->flops));
    e->seconds += (double)count * task->seconds;
    e->ranked_flops = tasks->pricing->objective == OBJECTIVE_FLOPS ? e->flops : 0;
}
