// Subgraphs. One that runs exactly once per call is run in place. Any other, a branch or a loop's
// body, is run once on inputs of its own and named after all that it leaves behind.
#include "analysis/equiv/machine.h"

#include "analysis/lower/lower.h"

enum { PATIENCE_PER_NODE = 8 }; // calls that nest can multiply a graph's size at every level

// Runs `g` in the middle of a node, on inputs of its own if `inputs` points to NULL. The verifier
// bounds the nesting.
static const Datum *run_nested(Machine *m, const Graph *g, const Datum **inputs) {
    Frame outer = m->frame;
    Site site = m->site;
    m->patience -= (int64_t)g->count * PATIENCE_PER_NODE;
    m->frame.scope = name_pair(SALT_SUBGRAPH, g->name ? str_index(g->name) : 0);
    g = graph_lower(g);
    *inputs = *inputs ? *inputs : machine_inputs(m, g);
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

uint64_t subgraph_name(Machine *m, const Graph *g) {
    uint64_t key = name_pair(SALT_SUBGRAPH, MAP_KEY(g)), name = SALT_SUBGRAPH;
    if (machine_recall(m, key, &name))
        return name;
    signatures_learn(m, g);
    Program outer = *m->program;
    *m->program = (Program){.generator = SALT_GENERATOR};
    const Datum *inputs = NULL, *outputs = run_nested(m, g, &inputs);
    if (outputs) {
        Map seen = {0};
        name = add_data(m, name, inputs, g->n_inputs, &seen);
        name = add_data(m, name, outputs, graph_n_outputs(g), &seen);
        name = add_data(m, name, m->program->escaped.items, m->program->escaped.count, &seen);
        name = add_history(m, name, m->program);
    }
    const Program *own = m->program;
    machine_first(m, name_pair(SALT_SUBGRAPH, name),
                  own->effects.count || own->assertions.count || own->escaped.count ||
                      name_of_written_constants(m, own));
    *m->program = outer;
    return machine_first(m, key, name);
}

bool subgraphs_have_effect(Machine *m, const Node *node) {
    uint64_t found = 0;
    for (uint32_t slot = 0; slot < node->n_inputs && !found; slot++) {
        const Graph *body = m->site.graph->nodes[node->inputs[slot]].detail->subgraph;
        if (body)
            machine_recall(m, name_pair(SALT_SUBGRAPH, subgraph_name(m, body)), &found);
    }
    return found;
}

// Without types inside, the annotations of the call's own results say more than running it would.
static bool has_plain_outputs(const Graph *g) {
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        NodeId output = graph_output_node(g, i);
        if (output == NO_NODE ? value_width(&graph_output(g)->call->args.items[i]) != 0
                              : g->nodes[output].type->kind == TYPE_UNKNOWN)
            return false;
    }
    return !g->single_output;
}

Datum run_invocation(Machine *m) {
    enum { FIRST_OPERAND = 2 }; // after the subgraph and its identifier
    const Node *node = site_node(m->site);
    const Value *args = &node->call->args;
    NodeId attr = node_operand_at(node, 0);
    const Graph *body = attr == NO_NODE ? NULL : m->site.graph->nodes[attr].detail->subgraph;
    if (!body || args->count != FIRST_OPERAND + body->n_inputs || !has_plain_outputs(body))
        return run_call(m);
    Datum *operands = NEW_RAW(m->arena, Datum, body->n_inputs + 1);
    for (uint32_t i = 0; i < body->n_inputs; i++) {
        const Value *v = &args->items[FIRST_OPERAND + i];
        if (value_width(v))
            return run_call(m);
        operands[i] = machine_argument(m, node, v);
    }
    const Datum *inputs = operands, *outputs = run_nested(m, body, &inputs);
    Step *step = NEW(m->arena, Step, 1);
    *step = (Step){.site = m->site, .op = node->op, .op_name = op_facts(m, node->op).name};
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        step->key = name_pair(step->key, datum_see(m, &outputs[i]).name);
    Datum tuple = tuple_new(m, step, 0, false);
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        tuple_set(m, &tuple, &INT_VALUE(i), outputs[i]);
    return tuple;
}
