// Subgraphs. One that runs exactly once per call is run in place. Any other, a branch or a loop's
// body, is run once on inputs of its own and named after all that it leaves behind.
#include "check/equiv/machine.h"

#include "rewrite/lower.h"

enum { PATIENCE_PER_NODE = 8 }; // calls that nest can multiply a graph's size at every level

// The verifier bounds the nesting.
const Datum *subgraph_run(Machine *m, const Graph *g, const Datum **inputs) {
    Frame outer = m->frame;
    Site site = m->site;
    m->patience -= (int64_t)g->count * PATIENCE_PER_NODE;
    m->frame.scope = name_pair(SALT_SUBGRAPH, g->name ? str_index(g->name) : 0);
    g = graph_lower(g);
    if (!*inputs) {
        *inputs = machine_inputs(m, g);
        for (NodeId id = 0; id < g->n_inputs; id++)
            if ((*inputs)[id].kind == DATUM_TENSOR)
                (*inputs)[id].tensor.buffer->root->addressed = NEW(m->arena, bool, 1);
    }
    const Datum *outputs = machine_run(m, g, *inputs);
    m->frame = outer;
    m->site = site;
    return outputs;
}

// Adds the values, strides and places of some data. `seen` numbers the storages as they come up.
static uint64_t add_data(Machine *m, uint64_t name, const Datum *data, uint32_t count, Map *seen) {
    for (uint32_t i = 0; i < count; i++) {
        const Datum *datum = &data[i];
        name = name_pair(name, datum_see(m, datum).name);
        if (datum->kind != DATUM_TENSOR)
            continue;
        const Tensor *tensor = &datum->tensor;
        uint32_t next = seen->count,
                 *storage = map_slot(m->arena, seen, MAP_KEY(tensor->buffer->root));
        uint64_t place =
            *storage == MAP_NONE ? 0 : name_pair(tensor->grid->name, tensor->buffer->path);
        *storage = *storage == MAP_NONE ? next : *storage;
        name = name_triple(name_pair(name, tensor->strides), *storage, place);
    }
    return name_pair(name, count);
}

// 0 if there are none.
static uint64_t name_of_written_constants(Machine *m, const Program *program) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < program->constants.count; i++) {
        const Constant *constant = &program->constants.items[i];
        uint64_t now = datum_see(m, &constant->datum).name;
        total += now == constant->initial.name ? 0 : name_pair(constant->name, now);
    }
    return total;
}

static uint64_t add_history(Machine *m, uint64_t name, const Program *program) {
    for (uint32_t i = 0; i < program->effects.count; i++)
        name = name_pair(name, program->effects.items[i]->key);
    uint64_t unordered = name_of_written_constants(m, program);
    for (uint32_t i = 0; i < program->assertions.count; i++)
        unordered += scramble(program->assertions.items[i]->key);
    return name_triple(name, unordered, program->generator);
}

static uint64_t name_text(Machine *m, const Graph *g) {
    uint64_t name = SALT_SUBGRAPH;
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        const Graph *nested = node->detail->subgraph;
        name = name_triple(name, MAP_PAIR(node->op->index, node->call->index),
                           nested ? subgraph_body(m, nested)->text : 0);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            name = name_triple(name, node->inputs[slot], node_mark(node, slot));
    }
    return name;
}

static uint64_t place_in_storage(Machine *m, const Tensor *tensor) {
    const Buffer *buffer = tensor->buffer;
    const Grid *grid = tensor->grid, *whole = buffer->allocated;
    if (!buffer->derived && whole && !buffer->path && grid->dense && whole->dense &&
        dim_same(mapping_footprint(m->ctx, grid->read).high,
                 mapping_footprint(m->ctx, whole->read).high))
        return 0;
    return name_triple(grid->name, buffer->path, buffer->root->now ? buffer->root->now->print : 0) |
           1;
}

// Notes what became of the inputs, and in whose storage each output lies.
static void trace_storages(Machine *m, Body *body, const Datum *inputs, uint32_t n_inputs,
                           const Datum *outputs) {
    Map owners = {0};
    for (uint32_t i = 0; i < n_inputs; i++) {
        if (inputs[i].kind != DATUM_TENSOR)
            continue;
        const Buffer *root = inputs[i].tensor.buffer->root;
        map_put(m->arena, &owners, MAP_KEY(root), i);
        body->writes |= body->written[i] = root->version || m->program->escaped.count;
        body->addresses |= body->addressed[i] = *root->addressed;
    }
    for (uint32_t i = 0; i < body->n_outputs; i++) {
        BodyOutput *output = &body->outputs[i];
        output->owner = n_inputs + i;
        if (outputs[i].kind != DATUM_TENSOR)
            continue;
        uint32_t *owner = map_slot(m->arena, &owners, MAP_KEY(outputs[i].tensor.buffer->root));
        output->owner = *owner = *owner == MAP_NONE ? output->owner : *owner;
        output->place = place_in_storage(m, &outputs[i].tensor);
        output->constant = outputs[i].tensor.buffer->root->constant;
        body->returns_input |= output->owner < n_inputs;
        body->shares |= output->owner != n_inputs + i || output->constant;
    }
}

const Body *subgraph_body(Machine *m, const Graph *g) {
    uint64_t key = name_pair(SALT_SUBGRAPH, MAP_KEY(g)), index = 0;
    if (machine_recall(m, key, &index))
        return m->bodies.items[index];
    signatures_learn(m, g);
    Body *body = NEW(m->arena, Body, 1);
    body->written = NEW(m->arena, bool, g->n_inputs);
    body->addressed = NEW(m->arena, bool, g->n_inputs);
    Program outer = *m->program;
    const Program *own = m->program;
    *m->program = (Program){.generator = SALT_GENERATOR};
    const Datum *inputs = NULL, *outputs = subgraph_run(m, g, &inputs);
    if (outputs) {
        Map seen = {0};
        body->n_outputs = graph_n_outputs(g);
        body->outputs = NEW(m->arena, BodyOutput, body->n_outputs);
        uint64_t name = add_data(m, SALT_SUBGRAPH, inputs, g->n_inputs, &seen);
        name = add_data(m, name, outputs, body->n_outputs, &seen);
        name = add_data(m, name, own->escaped.items, own->escaped.count, &seen);
        body->name = add_history(m, name, own);
        body->text = name_text(m, g);
        trace_storages(m, body, inputs, g->n_inputs, outputs);
    }
    body->has_effect = own->effects.count || own->assertions.count || own->escaped.count ||
                       name_of_written_constants(m, own);
    *m->program = outer;
    machine_first(m, key, m->bodies.count);
    VEC_PUSH(m->arena, m->bodies, body);
    return body;
}
