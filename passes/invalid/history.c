// Traces values back through the backward's writes.
//
// Functionalization gives every write a new node, and points the graph's outputs at the last one.
// When the backward writes a tensor that the forward returned, the forward's output is therefore
// some chain of writes, scatters and views away from the value that it should be.
#include "ir/effects.h"
#include "passes/invalid/findings.h"

typedef struct Tracer {
    const Graph *g;
    const Findings *f;
    History *histories;
    Writes *writes; // by node: the functional writes of a wrapper, once they are needed
    bool tagged;    // the graph was captured, so its in-place ops are recorded
    NodeId forward_end;
} Tracer;

// Whether only the backward can run the node. Others are there because no valid output needs them.
static bool is_backward(const Tracer *t, NodeId id) {
    SideReason why = t->f->sides.of[t->f->paths[id].end].why;
    return side_of(&t->f->sides, id) == SIDE_BACKWARD && (why == WHY_INPUT || why == WHY_TAGGED);
}

// Whether a write belongs to the backward in its own right, not through a pin that may be wrong.
static bool runs_in_backward(const Tracer *t, NodeId id) {
    Tag tag = t->g->nodes[id].tag;
    if (tag == TAG_FORWARD || tag == TAG_MUST_BE_FORWARD)
        return false;
    if (tag == TAG_BACKWARD || (tag == TAG_NONE && id > t->forward_end))
        return true;
    return is_backward(t, id) && t->f->paths[id].end < t->g->n_inputs;
}

static void set_step(Tracer *t, NodeId id, Derivation step, NodeId from) {
    History *history = &t->histories[id];
    *history = t->histories[from];
    if (history->step == NOT_DERIVED)
        history->root = is_backward(t, from) ? NO_NODE : from;
    history->step = step;
    history->from = from;
}

static void set_write(Tracer *t, NodeId id, NodeId from, NodeId writer, Str argument) {
    set_step(t, id, DERIVED_BY_WRITE, from);
    if (t->histories[id].writer == NO_NODE) {
        t->histories[id].writer = writer;
        t->histories[id].argument = argument;
    }
}

static void trace_view(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    for (uint32_t slot = 1; slot < node->n_inputs; slot++)
        if (is_backward(t, node->inputs[slot]))
            return;
    if (t->histories[node->inputs[0]].step != NOT_DERIVED)
        set_step(t, id, DERIVED_BY_VIEW, node->inputs[0]);
}

static bool same_shape(const Type *a, const Type *b) {
    return a->kind == TYPE_UNKNOWN || b->kind == TYPE_UNKNOWN ||
           (type_same_sizes(a, b) && a->dtype == b->dtype);
}

// A text dump has no schemas, and auto_functionalized does not say which arguments it returns.
// Assume the one that is shaped like the result and that the forward can have made, if only one is.
static void guess_argument(Tracer *t, NodeId id, NodeId call) {
    const Node *node = &t->g->nodes[call];
    const Value *kwargs = &node->call->kwargs, *found = NULL;
    for (uint32_t i = 0; i < kwargs->count; i++) {
        NodeId operand = node_operand(node, &kwargs->items[2 * i + 1]);
        if (operand == NO_NODE || !same_shape(t->g->nodes[id].type, t->g->nodes[operand].type) ||
            (is_backward(t, operand) && t->histories[operand].root == NO_NODE))
            continue;
        if (found)
            return;
        found = &kwargs->items[2 * i];
    }
    if (!found)
        return;
    set_write(t, id, node_operand(node, found + 1), call, value_text(found));
    t->histories[id].assumed = id;
}

// A result of a Triton launch or of auto_functionalized.
static void trace_result(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    NodeId call = node->inputs[0];
    const Value *key = value_at(&node->call->args, 1);
    if (!key || !runs_in_backward(t, call))
        return;
    if (!t->writes[call].items)
        t->writes[call] = node_functional_writes(t->f->arena, t->g, call);
    if (t->writes[call].assumed && t->g->nodes[call].op->code == OP_AUTO_FUNCTIONALIZED &&
        value_int(key, 0) > 0)
        guess_argument(t, id, call);
    for (uint32_t i = 0; i < t->writes[call].count; i++) {
        const Write *write = &t->writes[call].items[i];
        if (value_equal(&write->result, key)) {
            set_write(t, id, t->g->nodes[call].inputs[write->slot], call, write->argument);
            return;
        }
    }
}

// Whether the user's line, if there is one, could be an in-place op in a backward.
static bool line_may_write(const Source *source) {
    if (!source)
        return true;
    if (source->backward || text_is(source->function, "forward"))
        return false;
    static const char *const signs[] = {
        "_(", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "] =", "]=", "out=", "inplace"};
    for (size_t i = 0; source->code && i < COUNT_OF(signs); i++)
        if (strstr(source->code, signs[i]))
            return true;
    return !source->code;
}

// A scatter puts a written view back into its base.
static void trace_scatter(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    NodeId part = node_operand_at(node, 1);
    if (part != NO_NODE && t->histories[part].writer != NO_NODE) {
        History inner = t->histories[part];
        set_write(t, id, node->inputs[0], inner.writer, inner.argument);
        if (inner.assumed != NO_NODE)
            t->histories[id].assumed = inner.assumed;
    } else if (is_backward(t, id) && runs_in_backward(t, id) &&
               (t->tagged || line_may_write(node->source))) {
        set_write(t, id, node->inputs[0], id, NULL);
        if (!t->tagged)
            t->histories[id].assumed = id;
    } else if (t->tagged && runs_in_backward(t, id)) {
        // Nothing shows that this is a write, but the way back from a later one leads through it.
        set_step(t, id, DERIVED_BY_WRITE, node->inputs[0]);
    }
}

// A text dump shows `y.add_(g)` as `add`. Nothing can use the old `y` after that.
static bool looks_in_place(const Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    const StorageMap *storage = &t->f->sides.storage;
    StorageId old = storage->of[node->inputs[0]];
    if (t->tagged || !node->op->inplace_twin || old == NO_STORAGE || !line_may_write(node->source))
        return false;
    const Storage *s = &storage->storages[old];
    // An input that is written gets a copy_ at the end.
    return s->kind == STORAGE_FRESH ? s->last_use <= id
                                    : s->last_write != NO_NODE && s->last_write > id;
}

static void trace_op(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    NodeId first = node->inputs[0];
    if (!runs_in_backward(t, id) || !same_shape(node->type, t->g->nodes[first].type))
        return;
    if ((node->flags & NODE_WAS_IN_PLACE) || (node->op->code == OP_COPY && is_backward(t, id))) {
        set_write(t, id, first, id, NULL);
    } else if (looks_in_place(t, id)) {
        set_write(t, id, first, id, NULL);
        t->histories[id].assumed = id;
    }
}

static void trace_mutation(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    const StorageId *of = t->f->sides.storage.of;
    bool pinned = node->tag == TAG_MUST_BE_BACKWARD;
    if (of[id] == NO_STORAGE || !is_backward(t, id) || !(pinned || runs_in_backward(t, id)))
        return;
    Writes writes = node_writes(t->f->arena, t->g, id);
    for (uint32_t i = 0; i < writes.count; i++) {
        NodeId target = node->inputs[writes.items[i].slot];
        if (of[target] != of[id])
            continue;
        set_write(t, id, target, id, writes.items[i].argument);
        t->histories[id].step = DERIVED_BY_MUTATION;
        if (t->histories[id].mutation == NO_NODE)
            t->histories[id].mutation = id;
        return;
    }
}

static void trace(Tracer *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    OpCode code = node->op->code;
    if (node_operand_at(node, 0) == NO_NODE)
        return;
    if (code == OP_GETITEM && !op_may_view(t->g->nodes[node->inputs[0]].op))
        trace_result(t, id);
    else if (code == OP_GETITEM || op_may_view(node->op))
        trace_view(t, id);
    else if (op_is_scatter(node->op))
        trace_scatter(t, id);
    else if (op_has(node->op, OP_MUTATES))
        trace_mutation(t, id);
    else
        trace_op(t, id);
}

History *trace_histories(const Findings *findings) {
    const Graph *g = findings->graph;
    Tracer t = {g,
                findings,
                NEW_RAW(findings->arena, History, g->count),
                NEW(findings->arena, Writes, g->count),
                false,
                end_of_forward(g)};
    for (NodeId n = 0; n < g->count; n++) {
        t.tagged |= g->nodes[n].tag == TAG_FORWARD || g->nodes[n].tag == TAG_BACKWARD;
        t.histories[n] = (History){NOT_DERIVED, NO_NODE, NO_NODE, NO_NODE, NULL, NO_NODE, NO_NODE};
    }
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        trace(&t, n);
    return t.histories;
}
