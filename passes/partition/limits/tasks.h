// The joint graph as the searches see it: tasks that read and make buffers. Views, getitems,
// scalars and the graph's inputs take no memory and no time, so they do not appear.
//
// Tasks are numbered in the order they would run if nothing were recomputed: the forward's and the
// unclaimed ones, then `boundary`, which does nothing, then the backward's, and last the one that
// returns the gradients.
#pragma once

#include "passes/partition/problem.h"
#include "target/cost.h"
#include "target/memory.h"

typedef uint32_t TaskId;
typedef uint32_t BufferId;
#define NO_TASK UINT32_MAX
#define NO_BUFFER UINT32_MAX

typedef enum Objective { OBJECTIVE_TIME, OBJECTIVE_FLOPS } Objective;

typedef struct Pricing {
    CostModel costs;
    Objective objective;
    MemoryModel memory;
} Pricing;

typedef struct TaskBuffer {
    TaskId producer;
    TaskId reused_by; // the task that can write its result over this buffer, or NO_TASK
    bool savable;
    bool returned; // by the forward, so that its first copy stays to the end
    int64_t bytes; // clamped so that no sum overflows
} TaskBuffer;

typedef struct Task {
    NodeId node; // NO_NODE for the boundary, the return, and the saving of a generator's state
    uint32_t first_input, n_inputs; // in Tasks.inputs, each once
    BufferId first_output;
    uint32_t n_outputs;
    uint8_t most_reruns; // how often the backward may run a task from before the boundary
    bool required;       // it runs in its own place even if nothing there uses it
    bool fused;          // it is part of a larger kernel: memory is not measured while it runs
    int64_t scratch;     // the bytes that it holds only while it runs
    int64_t flops;
    double seconds;
    int64_t cost; // the objective, with ties broken by traffic; positive, in no particular unit
} Task;

typedef struct Tasks {
    const Problem *problem;
    const Pricing *pricing;
    Task *of;
    uint32_t count;
    TaskId boundary;
    TaskBuffer *buffers;
    uint32_t n_buffers;
    const BufferId *inputs;
    BufferId *buffer_of;    // by node: where its value lies, or NO_BUFFER
    double cost_per_second; // under --objective=time
    int64_t total_bytes;    // of the buffers made before the boundary
} Tasks;

// What a plan holds and recomputes.
typedef struct Estimate {
    int64_t peak_bytes, saved_bytes;
    int64_t cost, flops; // as in Task
    double seconds;
    int64_t ranked_flops;          // `flops` if they are the objective, else 0
    int64_t offloaded_bytes;       // their copies count in `cost` and `seconds`
    int64_t offloaded_input_bytes; // the part that no other figure counts
} Estimate;

// Negative if `a` recomputes less than `b`.
static inline int compare_costs(const Estimate *a, const Estimate *b) {
    if (a->ranked_flops != b->ranked_flops)
        return a->ranked_flops < b->ranked_flops ? -1 : 1;
    return (a->cost > b->cost) - (a->cost < b->cost);
}

// Adds `count` more runs of a task.
void estimate_add(Estimate *estimate, const Tasks *tasks, TaskId t, int64_t count);

Tasks tasks_build(Arena *arena, const Problem *problem, const Pricing *pricing);

static inline const BufferId *task_inputs(const Tasks *tasks, const Task *task) {
    return tasks->inputs + task->first_input;
}

// How many buffers are made before the boundary. They come first.
static inline uint32_t tasks_early_buffers(const Tasks *tasks) {
    return tasks->of[tasks->boundary].first_output;
}

// In FLOPs or seconds.
static inline double task_objective(const Tasks *tasks, const Task *task) {
    return tasks->pricing->objective == OBJECTIVE_FLOPS ? (double)task->flops : task->seconds;
}

// Whether the node is taken out of a tuple, and so runs with the node that makes the tuple.
static inline bool node_is_item(const Node *node) {
    return node->op->code == OP_GETITEM && node->n_inputs == 1;
}
