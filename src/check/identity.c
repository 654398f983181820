// Writes the module in a canonical form, and digests that. Whatever has an arbitrary name or number
// (a node, symbol, storage, checkpoint region or kernel without code) is numbered as it appears.
#include "check/identity.h"

#include "check/labels.h"
#include "triton/launch.h"

#include <stdlib.h>

// Raise this when the canonical form changes, so that old keys match nothing.
#define FORM_VERSION "graphopt identity 1"

typedef enum Gap { GAP_KERNEL, GAP_CONSTANT, GAP_DEVICE, GAP_TYPE, GAP_COUNT } Gap;

static const struct {
    const char *code, *missing, *uncovered;
} gaps[GAP_COUNT] = {
    {"hash-without-kernel", "the code of the kernel that it launches",
     "kernels' source, constants and configs"},
    {"hash-without-constant", "its contents", "them"},
    {"hash-without-device", "its device, which is taken for the CPU", "devices"},
    {"hash-without-type", "its type", "inputs' types"},
};

typedef struct Canon {
    Context *ctx;
    Arena *arena;
    Buf out;
    Labeller labels;
    Map kernels, subgraphs;         // in the module
    Map storages, regions, targets; // in the graph
    bool warned[GAP_COUNT];
} Canon;

static void warn(Canon *c, Gap gap, const Graph *g, const Node *node) {
    if (c->warned[gap])
        return;
    c->warned[gap] = true;
    diag(&c->ctx->diags, SEVERITY_WARNING, (Place){g->module->path, node->line, node->column},
         gaps[gap].code, "%s comes without %s: the key does not cover %s", node->name,
         gaps[gap].missing, gaps[gap].uncovered);
}

// Seven bits to a byte, the same on every machine.
static void put(Canon *c, uint64_t word) {
    for (; word >= 0x80; word >>= 7)
        buf_putc(&c->out, (char)(word | 0x80));
    buf_putc(&c->out, (char)word);
}

static void put_text(Canon *c, const char *text) {
    put(c, text ? strlen(text) + 1 : 0);
    buf_puts(&c->out, text ? text : "");
}

static void put_dim(Canon *c, Dim d) {
    put(c, dim_is_symbolic(d));
    put(c, dim_is_symbolic(d) ? label_dim(&c->labels, d) : (uint64_t)d);
}

static void put_op(Canon *c, const Op *op) {
    put_text(c, op->name);
    if (op_has(op, OP_CUSTOM)) {
        put_text(c, op->schema);
        put(c, op->flags & (OP_RANDOM | OP_EFFECT | OP_COLLECTIVE));
    }
}

static void put_value(Canon *c, const Node *node, const Value *v) {
    put(c, v->kind);
    switch (v->kind) {
    case VALUE_BOOL:
    case VALUE_INT:
        put(c, (uint64_t)v->integer);
        break;
    case VALUE_FLOAT:
        buf_float(&c->out, v->number);
        put(c, 0);
        break;
    case VALUE_STRING:
    case VALUE_DEVICE:
    case VALUE_ENUM:
    case VALUE_OPAQUE:
        put_text(c, v->text);
        break;
    case VALUE_OPERAND:
        put(c, node->inputs[v->slot]);
        break;
    case VALUE_SYMBOLIC:
        put_dim(c, v->dim);
        break;
    case VALUE_DTYPE:
        put_text(c, v->dtype->name);
        break;
    case VALUE_OP:
        put_op(c, v->op);
        break;
    default:
        put(c, value_width(v));
        for (uint32_t i = 0; i < value_width(v); i++)
            put_value(c, node, &v->items[i]);
    }
}

// Compares key and value pairs by their string keys.
static int by_key(const void *a, const void *b) {
    return strcmp(((const Value *)a)->text, ((const Value *)b)->text);
}

static void put_keywords(Canon *c, const Node *node) {
    const Value *kwargs = &node->call->kwargs;
    const Value *pairs = kwargs->items;
    if (kwargs->count > 1) {
        Value *sorted = NEW_COPY(c->arena, Value, pairs, 2 * kwargs->count);
        qsort(sorted, kwargs->count, 2 * sizeof(Value), by_key);
        pairs = sorted;
    }
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str key = pairs[2 * i].text;
        if (node_is_launch(node) && launch_is_index(key))
            continue;
        put_text(c, key);
        put_value(c, node, &pairs[2 * i + 1]);
    }
    put_text(c, NULL);
}

// The layouts of other nodes follow from these nodes' and the ops.
static bool has_own_layout(const Graph *g, const Node *node) {
    if (node->op->code == OP_GETITEM && node->n_inputs)
        node = &g->nodes[node->inputs[0]];
    return node->op->code == OP_INPUT || node->op->code == OP_ATTR || op_has(node->op, OP_CUSTOM);
}

static void put_type(Canon *c, const Graph *g, const Node *node) {
    const Type *type = node->type;
    if (node->op->code == OP_INPUT && type->kind == TYPE_UNKNOWN)
        warn(c, GAP_TYPE, g, node);
    bool shown = type_is_tensor(type) || type_is_scalar(type); // dumps annotate nothing else
    put(c, shown ? type->kind : TYPE_UNKNOWN);
    if (type_is_scalar(type))
        put_dim(c, type->value);
    if (!type_is_tensor(type))
        return;
    put_text(c, type->dtype->name);
    put(c, type->rank);
    for (uint32_t i = 0; i < type->rank; i++)
        put_dim(c, type->sizes[i]);
    if (!has_own_layout(g, node))
        return;
    for (uint32_t i = 0; i < type->rank; i++)
        if (type->sizes[i] != 1)
            put_dim(c, type->strides ? type->strides[i] : DIM_UNKNOWN);
    put_dim(c, type->offset == DIM_UNKNOWN ? 0 : type->offset);
    if (!type->device && node->op->code == OP_INPUT)
        warn(c, GAP_DEVICE, g, node);
    put_text(c, type->device ? type->device : "cpu");
    put_text(c, type->special);
}

// What the node refers to outside the graph.
static void put_referent(Canon *c, const Graph *g, const Node *node) {
    const NodeDetail *detail = node->detail;
    if (node_is_launch(node)) {
        put_text(c, detail->kernel ? detail->kernel->key : NULL);
        if (!detail->kernel)
            put(c, number_in_order(c->arena, &c->kernels, (uint64_t)launch_index(node)));
        if (!detail->kernel || !detail->kernel->source)
            warn(c, GAP_KERNEL, g, node);
    } else if (node->op->code == OP_ATTR) {
        put(c, detail->subgraph ? map_get(&c->subgraphs, MAP_KEY(detail->subgraph)) : MAP_NONE);
        put(c, number_in_order(c->arena, &c->targets,
                               MAP_KEY(detail->target ? detail->target : node->name)));
        put_text(c, detail->data ? detail->data : detail->digest);
        if (!detail->subgraph && !detail->data && !detail->digest)
            warn(c, GAP_CONSTANT, g, node);
    }
}

static void put_node(Canon *c, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    const NodeDetail *detail = node->detail;
    put_op(c, node->op);
    put_value(c, node, &node->call->args);
    put_keywords(c, node);
    put_type(c, g, node);
    put_referent(c, g, node);
    put(c, node->role);
    put(c, node->tag);
    put(c, node->policy);
    put(c, node->flags & ~(unsigned)(NODE_STATIC | NODE_TOKEN | NODE_INFERRED));
    put(c,
        detail->region ? 1 + number_in_order(c->arena, &c->regions, (uint64_t)detail->region) : 0);
    if (node->op->code == OP_INPUT || node->op->code == OP_ATTR)
        put(c, number_in_order(c->arena, &c->storages,
                               detail->storage ? detail->storage : MAP_PAIR(1, id)));
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        put(c, node_mark(node, slot));
}

static void put_graph(Canon *c, const Graph *g) {
    put(c, g ? g->count : 0);
    if (!g)
        return;
    c->storages = c->regions = c->targets = (Map){0};
    put(c, g->kind == GRAPH_JOINT ? 1 + (uint64_t)g->num_fwd_outputs : 0);
    put(c, g->single_output);
    for (NodeId n = 0; n < g->count; n++)
        put_node(c, g, n);
}

// The subgraphs that the module's graphs reach, in the order that they are first named.
static void put_graphs(Canon *c, const Module *module) {
    VEC(const Graph *) queue = {0};
    VEC_PUSH(c->arena, queue, module->main);
    VEC_PUSH(c->arena, queue, module->forward);
    VEC_PUSH(c->arena, queue, module->backward);
    for (uint32_t i = 0; i < queue.count; i++) {
        const Graph *g = queue.items[i];
        for (NodeId n = 0; g && n < g->count; n++) {
            const Graph *subgraph = g->nodes[n].detail->subgraph;
            if (subgraph &&
                number_in_order(c->arena, &c->subgraphs, MAP_KEY(subgraph)) + 3 == queue.count)
                VEC_PUSH(c->arena, queue, subgraph);
        }
        put_graph(c, g);
    }
}

Digest module_identity(const Module *module) {
    Arena *arena = arena_new(module->ctx->arena);
    Canon c = {.ctx = module->ctx,
               .arena = arena,
               .out = {.arena = arena},
               .labels = {arena, module->ctx}};
    put_text(&c, FORM_VERSION);
    put_graphs(&c, module);
    Digest digest = digest_bytes(c.out.data, c.out.size);
    arena_free(arena);
    return digest;
}
