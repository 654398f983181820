// Subgraphs. One that runs exactly once per call is run in place. Any other, a branch or a loop's
// body, is run once on inputs of its own and hashed with all that it leaves behind.
#include "check/equiv/run.h"

#include "rewrite/lower.h"

enum { COST_PER_NODE = 8 }; // calls that nest can multiply a graph's size at every level

// The verifier bounds the nesting.
const AbsValue *subgraph_run(Interpreter *in, const Graph *g, const AbsValue *inputs) {
    GraphFrame outer = in->frame;
    NodeRef site = in->site;
    in->mem->budget -= (int64_t)g->count * COST_PER_NODE;
    in->frame.scope = hash_pair(SALT_SUBGRAPH, g->name ? str_index(g->name) : 0);
    const AbsValue *outputs = run_graph(in, graph_lower(g), inputs);
    in->frame = outer;
    in->site = site;
    return outputs;
}

// Adds the values, strides and places of some results. `seen` numbers the storages as they come up.
static uint64_t add_data(Interpreter *in, uint64_t hash, const AbsValue *data, uint32_t count,
                         Map *seen) {
    for (uint32_t i = 0; i < count; i++) {
        const AbsValue *val = &data[i];
        hash = hash_pair(hash, value_read(in, val).hash);
        if (val->kind != ABS_TENSOR)
            continue;
        const AbsTensor *tensor = &val->tensor;
        uint32_t next = seen->count,
                 *storage = map_slot(in->arena, seen, MAP_KEY(tensor->storage->root));
        uint64_t place =
            *storage == MAP_NONE ? 0 : hash_pair(tensor->meta->hash, tensor->storage->provenance);
        *storage = *storage == MAP_NONE ? next : *storage;
        hash = hash_triple(hash_pair(hash, tensor->strides), *storage, place);
    }
    return hash_pair(hash, count);
}

// 0 if there are none.
static uint64_t written_constants_hash(Interpreter *in, const Program *program) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < program->constants.count; i++) {
        const Constant *constant = &program->constants.items[i];
        uint64_t now = value_read(in, &constant->val).hash;
        total += now == constant->initial.hash ? 0 : hash_pair(constant->hash, now);
    }
    return total;
}

static uint64_t add_history(Interpreter *in, uint64_t hash, const Program *program) {
    for (uint32_t i = 0; i < program->effects.count; i++)
        hash = hash_pair(hash, program->effects.items[i]->key);
    uint64_t unordered = written_constants_hash(in, program);
    for (uint32_t i = 0; i < program->assertions.count; i++)
        unordered += scramble(program->assertions.items[i]->key);
    return hash_triple(hash, unordered, program->generator);
}

static uint64_t nodes_hash(Interpreter *in, const Graph *g) {
    uint64_t hash = SALT_SUBGRAPH;
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        const Graph *nested = node->detail->subgraph;
        hash = hash_triple(hash, MAP_PAIR(node->op->index, node->call->index),
                           nested ? subgraph_body(in, nested)->text : 0);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            hash = hash_triple(hash, node->inputs[slot], node_mark(node, slot));
    }
    return hash;
}

// Notes what became of the inputs, and in whose storage each output lies.
static void trace_storages(Interpreter *in, BodySummary *body, const AbsValue *inputs,
                           uint32_t n_inputs, const AbsValue *outputs) {
    Map owners = {0};
    for (uint32_t i = 0; i < n_inputs; i++) {
        if (inputs[i].kind != ABS_TENSOR)
            continue;
        const AbsStorage *root = inputs[i].tensor.storage->root;
        map_put(in->arena, &owners, MAP_KEY(root), i);
        body->writes |= body->written[i] = root->version || in->program->escaped.count;
        body->addresses |= body->addressed[i] = *root->addressed;
    }
    for (uint32_t i = 0; i < body->n_outputs; i++) {
        BodyOutput *output = &body->outputs[i];
        output->owner = n_inputs + i;
        if (outputs[i].kind != ABS_TENSOR)
            continue;
        uint32_t *owner = map_slot(in->arena, &owners, MAP_KEY(outputs[i].tensor.storage->root));
        output->owner = *owner = *owner == MAP_NONE ? output->owner : *owner;
        const AbsTensor *tensor = &outputs[i].tensor;
        bool plain = !tensor->storage->provenance &&
                     meta_fills(in->mem, tensor->meta, tensor->storage->allocated);
        output->place = plain ? 0 : tensor_storage_hash(tensor) | 1;
        output->constant = outputs[i].tensor.storage->root->constant;
        body->returns_input |= output->owner < n_inputs;
        body->shares |= output->owner != n_inputs + i || output->constant;
    }
}

// `anywhere`: the inputs' storage offsets are unknown, whatever their annotations say.
static BodySummary *summarize(Interpreter *in, const Graph *g, bool anywhere) {
    BodySummary *body = NEW(in->arena, BodySummary, 1);
    body->written = NEW(in->arena, bool, g->n_inputs);
    body->addressed = NEW(in->arena, bool, g->n_inputs);
    Program outer = *in->program;
    const Program *own = in->program;
    *in->program = (Program){.generator = SALT_GENERATOR};
    const AbsValue *inputs = make_inputs(in, g, SALT_SUBGRAPH);
    for (NodeId id = 0; id < g->n_inputs; id++)
        if (inputs[id].kind == ABS_TENSOR) {
            inputs[id].tensor.storage->root->addressed = NEW(in->arena, bool, 1);
            inputs[id].tensor.storage->provenance |= anywhere;
        }
    const AbsValue *outputs = subgraph_run(in, g, inputs);
    if (outputs) {
        Map seen = {0};
        body->n_outputs = graph_n_outputs(g);
        body->outputs = NEW(in->arena, BodyOutput, body->n_outputs);
        uint64_t hash = add_data(in, SALT_SUBGRAPH, inputs, g->n_inputs, &seen);
        hash = add_data(in, hash, outputs, body->n_outputs, &seen);
        hash = add_data(in, hash, own->escaped.items, own->escaped.count, &seen);
        body->hash = add_history(in, hash, own);
        body->text = nodes_hash(in, g);
        trace_storages(in, body, inputs, g->n_inputs, outputs);
    }
    body->has_effect = own->effects.count || own->assertions.count || own->escaped.count ||
                       written_constants_hash(in, own);
    *in->program = outer;
    return body;
}

const BodySummary *subgraph_body(Interpreter *in, const Graph *g) {
    BodySummary *body = memo_get(&in->bodies, MAP_KEY(g));
    if (body)
        return body;
    signatures_learn(in, g);
    body = summarize(in, g, false);
    body->hash_anywhere = body->addresses ? summarize(in, g, true)->hash : 0;
    return memo_put(in->arena, &in->bodies, MAP_KEY(g), body);
}
