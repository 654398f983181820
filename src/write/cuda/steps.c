// What each node becomes: nothing (a view, an allocation, arithmetic on sizes), a copy, a fill, a
// launch, a library call, a check on the host, or a callback.
#include "ir/effects.h"
#include "support/limits.h"
#include "write/cuda/program.h"

void use_buffer(StubProgram *p, uint32_t index, uint32_t time) {
    if (index == NO_INDEX)
        return;
    DeviceBuffer *buffer = &p->buffers.items[index];
    if (buffer->owner == OWNER_SAVED)
        buffer = &p->buffers.items[buffer->saved_from];
    if (buffer->first == NO_INDEX)
        buffer->first = time;
    buffer->last = time;
}

static void mark_written(StubProgram *p, const StubGraph *half, NodeId writer, uint32_t index) {
    DeviceBuffer *buffer = &p->buffers.items[index];
    if (buffer->owner == OWNER_SAVED && p->retain_saved && p->module->fused)
        unsupported(p, half->graph, writer,
                    "it overwrites a saved value, so the backward cannot run again; leave out "
                    "--cuda-retain-saved");
    if (buffer->owner == OWNER_SAVED)
        p->buffers.items[buffer->saved_from].written = true;
    buffer->written = true;
}

static const DeviceTensor *operand_tensor(const StubGraph *half, const Node *node, const Value *v) {
    NodeId operand = node_operand(node, v);
    bool found = operand != NO_NODE && half->tensors[operand].buffer != NO_INDEX;
    return found ? &half->tensors[operand] : NULL;
}

// Gives `from` the shape of `to`, as copy_ does.
static bool broadcast(StubProgram *p, Layout *from, const Layout *to) {
    Dim *strides = NEW(p->arena, Dim, to->rank);
    for (uint32_t d = 0; d < from->rank; d++) {
        if (from->sizes[d] == 1)
            continue;
        if (d + to->rank < from->rank || from->sizes[d] != to->sizes[d + to->rank - from->rank])
            return false;
        strides[d + to->rank - from->rank] = from->strides[d];
    }
    *from = (Layout){to->rank, from->width, to->sizes, strides, from->offset};
    return true;
}

// Gives a contiguous `to` the shape of `from`.
static bool reshape(StubProgram *p, Layout *to, const Layout *from) {
    Dim *strides = NEW(p->arena, Dim, from->rank);
    contiguous_strides(p->ctx, from->rank, from->sizes, strides);
    Layout shaped = {from->rank, to->width, from->sizes, strides, to->offset};
    if (!layout_is_contiguous(p->ctx, to) ||
        !dim_same(layout_span(p->ctx, to), layout_span(p->ctx, &shaped)))
        return false;
    *to = shaped;
    return true;
}

static bool plan_copy(StubProgram *p, const StubGraph *half, StubStep *step) {
    const Node *node = &half->graph->nodes[step->node];
    OpCode code = node->op->code;
    bool from_second = code == OP_COPY || code == OP_COPY_ || op_is(node->op, "aten.fill.Tensor") ||
                       op_is(node->op, "aten.fill_.Tensor");
    bool reshapes = code == OP_VIEW || code == OP_RESHAPE;
    if (!from_second && !reshapes && code != OP_CLONE && code != OP_CAST &&
        !op_is(node->op, "aten.contiguous") && !op_is(node->op, "aten.lift_fresh_copy"))
        return false;
    const DeviceTensor *from = operand_tensor(half, node, node_param(node, from_second));
    step->to = half->tensors[code == OP_COPY_ ? node->inputs[0] : step->node];
    if (!from || step->to.buffer == NO_INDEX || from->dtype != step->to.dtype)
        return false;
    step->from = *from;
    step->kind = STEP_COPY;
    return reshapes ? reshape(p, &step->to.layout, &step->from.layout)
                    : broadcast(p, &step->from.layout, &step->to.layout);
}

static bool plan_fill(const StubGraph *half, StubStep *step) {
    enum { ZERO = -1, ONE = -2 };
    static const Value constants[] = {{.kind = VALUE_INT}, {.kind = VALUE_INT, .integer = 1}};
    static const struct {
        const char *op;
        int value; // its position, or one of the above
    } fills[] = {
        {"aten.full", 1},     {"aten.full_like", 1},     {"aten.new_full", 2},
        {"aten.zeros", ZERO}, {"aten.zeros_like", ZERO}, {"aten.new_zeros", ZERO},
        {"aten.ones", ONE},   {"aten.ones_like", ONE},   {"aten.new_ones", ONE},
        {"aten.zero", ZERO},  {"aten.zero_", ZERO},      {"aten.scalar_tensor", 0},
        {"aten.fill", 1},     {"aten.fill_", 1},
    };
    const Graph *g = half->graph;
    const Node *node = &g->nodes[step->node];
    const Value *value = NULL;
    for (size_t i = 0; i < COUNT_OF(fills) && !value; i++)
        if (op_is(node->op, fills[i].op))
            value = fills[i].value < 0 ? &constants[fills[i].value == ONE]
                                       : node_param(node, (uint32_t)fills[i].value);
    step->to = half->tensors[step->node];
    if (!value || step->to.buffer == NO_INDEX)
        return false;
    step->kind = STEP_FILL;
    step->value = value;
    const Dtype *dtype = step->to.dtype;
    NodeId operand = node_operand(node, value);
    uint64_t bits;
    if (value->kind == VALUE_SYMBOLIC ||
        (operand != NO_NODE && type_is_scalar(g->nodes[operand].type)))
        return dtype->kind <= DTYPE_UINT || (dtype->kind == DTYPE_FLOAT && dtype->bytes >= 4);
    return element_bits(dtype, value, &bits);
}

static const char *callback_op(StubProgram *p, const Node *node) {
    if (node->op->code == OP_WITH_EFFECTS && node_wrapped_op(node))
        return node_wrapped_op(node)->name;
    if (node->op->code != OP_TRITON_MUTATION)
        return node->op->name;
    const Kernel *kernel = node->detail->kernel;
    p->uncompiled += kernel != NULL;
    if (kernel && kernel->name)
        return arena_printf(p->arena, "triton.%s", kernel->name);
    int64_t index = launch_index(node);
    return arena_printf(p->arena, "triton.kernel_%lld", (long long)index);
}

static void plan_callback(StubProgram *p, const StubGraph *half, StubStep *step) {
    const Node *node = &half->graph->nodes[step->node];
    Str op = intern(p->ctx, callback_op(p, node));
    uint32_t *index = map_slot(p->arena, &p->callback_of_op, MAP_KEY(op));
    if (*index == MAP_NONE) {
        *index = p->callbacks.count;
        size_t length = str_length(op) - (text_ends(op, ".default") ? strlen(".default") : 0);
        const char *member = c_name(&p->callback_names, arena_strndup(p->arena, op, length));
        const Op *called = node_wrapped_op(node) ? node_wrapped_op(node) : node->op;
        VEC_PUSH(p->arena, p->callbacks, (Callback){op, member, called->schema});
    }
    p->callbacks.items[*index].used[half - p->halves] = true;
    step->kind = STEP_CALLBACK;
    step->index = *index;
}

static bool needs_no_work(const StubGraph *half, NodeId id) {
    const Graph *g = half->graph;
    const Node *node = &g->nodes[id];
    const Op *op = node->op;
    uint32_t buffer = half->tensors[id].buffer;
    if (op->code == OP_GETITEM)
        return !type_is_tensor(g->nodes[node->inputs[0]].type);
    if (op_has(op, OP_IS_VIEW | OP_MAY_ALIAS) && node->n_inputs && buffer != NO_INDEX)
        return buffer == half->tensors[node->inputs[0]].buffer;
    return op->code == OP_ATTR || op_has(op, OP_UNINITIALIZED) ||
           (type_is_scalar(node->type) && !op_has(op, OP_MUTATES | OP_EFFECT)) ||
           text_starts(op->name, "aten.sym_constrain_range") ||
           op_is(op, "aten._assert_tensor_metadata") || op_is(op, "prims._make_token") ||
           op_is(op, "prims._sink_tokens");
}

static void use_results(StubProgram *p, const StubGraph *half, NodeId id, uint32_t time,
                        unsigned depth) {
    use_buffer(p, half->tensors[id].buffer, time);
    for (NodeId item = half->first_item[id]; item != NO_NODE; item = half->next_item[item]) {
        if (depth < LIMIT_NESTING)
            use_results(p, half, item, time, depth + 1);
        else
            unsupported(p, half->graph, item, "its tuple is nested too deeply");
    }
}

static void record(StubProgram *p, StubGraph *half, const StubStep *step) {
    const Graph *g = half->graph;
    const Node *node = &g->nodes[step->node];
    uint32_t time = half->start + step->node;
    if (step->kind == STEP_COPY || step->kind == STEP_FILL) {
        if (step->kind == STEP_COPY && step->to.buffer == step->from.buffer &&
            layout_same(&step->to.layout, &step->from.layout))
            return;
        use_buffer(p, step->kind == STEP_COPY ? step->from.buffer : NO_INDEX, time);
        use_buffer(p, step->to.buffer, time);
        mark_written(p, half, step->node, step->to.buffer);
        p->moves = true;
    } else {
        for (uint32_t i = 0; i < node->n_inputs; i++)
            use_buffer(p, half->tensors[node->inputs[i]].buffer, time);
        use_buffer(p, step->scratch, time);
        use_results(p, half, step->node, time, 0);
        Writes writes = node_writes(p->arena, g, step->node);
        for (uint32_t i = 0; i < writes.count; i++)
            if (half->tensors[node->inputs[writes.items[i].slot]].buffer != NO_INDEX)
                mark_written(p, half, step->node,
                             half->tensors[node->inputs[writes.items[i].slot]].buffer);
    }
    VEC_PUSH(p->arena, half->steps, *step);
}

void find_steps(StubProgram *p, StubGraph *half) {
    const Graph *g = half->graph;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (!half->live[n] || needs_no_work(half, n))
            continue;
        StubStep step = {.node = n, .scratch = NO_INDEX};
        if (op_has(node->op, OP_RESHAPES_IN_PLACE)) {
            unsupported(p, g, n, "%s changes a tensor's layout in place", node->op->name);
            continue;
        }
        if (op_is(node->op, "aten._assert_scalar") && node_param(node, 0)) {
            step.kind = STEP_ASSERT;
            step.value = node_param(node, 0);
        } else if (!plan_launch(p, half, &step) && !plan_copy(p, half, &step) &&
                   !plan_fill(half, &step) && !plan_library_call(p, half, &step)) {
            plan_callback(p, half, &step);
        }
        record(p, half, &step);
    }
}
