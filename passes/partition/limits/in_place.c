#include "passes/partition/limits/in_place.h"

#include "passes/pass.h"
#include "support/arith.h"

const Graph *half_with_marks(Arena *scratch, const Graph *half) {
    Module *module = half->module, before = *module;
    if (!module->reinplaced)
        return half;
    uint32_t n_diagnostics = half->ctx->diags.list.count;
    const Graph *marked = half;
    module->rewrite_limit = -1;
    Status status = pass_reinplace.rewrite(half, scratch, &marked);
    module->remarks.count = before.remarks.count;
    module->rewrites = before.rewrites;
    module->rewrite_limit = before.rewrite_limit;
    half->ctx->diags.list.count = n_diagnostics;
    return status == STATUS_OK ? marked : half;
}

// Whether the task, in its own place, always finds the buffer in its own half and can fill it.
static bool can_inherit(const Tasks *tasks, TaskId t, BufferId host) {
    const Buffer *buffer = &tasks->buffers[host];
    if (t > tasks->boundary && buffer->maker < tasks->boundary && tasks->of[buffer->maker].required)
        return false;
    const Task *task = &tasks->of[t];
    for (BufferId b = task->first_output; b < task->first_output + task->n_outputs; b++)
        if (tasks->buffers[b].bytes == buffer->bytes)
            return true;
    return false;
}

int64_t tasks_learn_marks(Arena *scratch, Tasks *tasks, const Graph *marked) {
    if (!graph_has_marks(marked))
        return 0;
    const Graph *joint = tasks->problem->joint;
    Map by_name = {0};
    for (TaskId t = 0; t < tasks->count; t++)
        if (tasks->of[t].node != NO_NODE)
            map_put(scratch, &by_name, MAP_KEY(joint->nodes[tasks->of[t].node].name), t);
    int64_t unknown = 0;
    for (NodeId n = 0; n < marked->count; n++) {
        const Node *node = &marked->nodes[n];
        TaskId t = node->marks ? map_get(&by_name, MAP_KEY(node->name)) : MAP_NONE;
        if (t == MAP_NONE)
            continue;
        const Node *original = &joint->nodes[tasks->of[t].node];
        for (uint32_t slot = 0; slot < node->n_inputs && slot < original->n_inputs; slot++) {
            if (node_mark(node, slot) != MARK_IN_PLACE)
                continue;
            NodeId operand = original->inputs[slot];
            BufferId host = tasks->buffer_of[operand];
            if (host != NO_BUFFER && can_inherit(tasks, t, host))
                tasks->buffers[host].heir = t;
            else
                unknown = sat_add(unknown, type_bytes_hint(joint->ctx, joint->nodes[operand].type));
        }
    }
    return unknown;
}
