// Runs a call: names what it reads, notes operands that overlap, and writes its results.
#include "check/equiv/machine.h"

#include "ir/effects.h"

static bool is_tensor(const Operand *operand) {
    return operand->datum.kind == DATUM_TENSOR;
}

// Whether the op is the in-place twin of one that returns what this writes.
static bool writes_as_twin(const Op *op, const Operand *operand) {
    return operand->leading && !op_has(op, OP_CUSTOM);
}

static Seen see_operand(Machine *m, const Operand *operand, const OpFacts *facts, bool draws) {
    if (!is_tensor(operand))
        return datum_see(m, &operand->datum);
    const Tensor *tensor = &operand->datum.tensor;
    Seen seen = facts->ignores_first && operand->leading
                    ? (Seen){.name = tensor->grid->shape, .vague = tensor->grid->blind}
                    : datum_see(m, &operand->datum);
    Shows shows = operand->shows > facts->shows ? operand->shows : (Shows)facts->shows;
    if (shows != SHOWS_VALUES)
        seen.name = name_pair(seen.name, tensor->strides);
    else if (draws && operand->leading) // it draws in the order of addresses
        seen.name = name_pair(seen.name, tensor->order);
    if (tensor->buffer->flipped && (shows != SHOWS_VALUES || op_has(m->call.op, OP_READS_BITS)))
        seen.name = scramble(seen.name);
    if (shows == SHOWS_STORAGE) {
        const Contents *all = op_has(m->call.op, OP_METADATA) ? NULL : tensor->buffer->root->now;
        seen.name = name_triple(name_pair(seen.name, tensor->buffer->path), tensor->grid->name,
                                all ? all->print : 0);
        tensor_addressed(tensor);
    }
    return seen;
}

static void read_operands(Machine *m, Step *step, const OpFacts *facts, Reading *readings) {
    const Invocation *call = &m->call;
    bool commutes = facts->commutes && call->operands.count == 2 && !call->constants;
    uint64_t total = 0;
    for (uint32_t i = 0; i < call->operands.count; i++) {
        const Operand *operand = &call->operands.items[i];
        Seen seen = see_operand(m, operand, facts, step->generator != 0);
        total += name_pair(commutes ? 0 : operand->label, seen.name);
        if (is_tensor(operand) && !facts->ignores_order)
            step->order += name_pair(operand->label, operand->datum.tensor.order);
        if (readings)
            readings[i] = (Reading){operand->label, operand->node, seen};
    }
    step->key = name_triple(facts->name, call->constants, total);
}

uint64_t call_key(Machine *m) {
    OpFacts facts = op_facts(m, m->call.op);
    Step step = {0};
    read_operands(m, &step, &facts, NULL);
    return step.key;
}

static bool has_one_dtype(const Invocation *call) {
    const Operand *operands = call->operands.items;
    for (uint32_t i = 0; i < call->operands.count; i++)
        if (is_tensor(&operands[i]) && is_tensor(operands) &&
            operands[i].datum.tensor.grid->dtype != operands->datum.tensor.grid->dtype)
            return false;
    return true;
}

static void write_operands(Machine *m, const Step *step) {
    // If nothing is promoted, the functional twin's result has the type of what this writes.
    bool shows_type = machine_is_first(m) && has_one_dtype(&m->call);
    for (uint32_t i = 0; i < m->call.operands.count; i++) {
        const Operand *operand = &m->call.operands.items[i];
        if (!operand->written)
            continue;
        const Tensor *tensor = &operand->datum.tensor;
        uint64_t name = name_triple(SALT_STEP, step->key, operand->label);
        if (writes_as_twin(step->op, operand))
            name =
                operand->in_list ? item_name(m, step->key, &INT_VALUE(operand->index)) : step->key;
        if (op_has(step->op, OP_POINTWISE) && !step->filling && tensor->real &&
            grid_repeats(tensor->grid) &&
            !machine_precedent(m, name_pair(name, tensor->grid->name)))
            machine_fault(m, STATUS_FINDING, "%s writes %s, whose elements share memory",
                          site_node(m->site)->name, operand_words(m, operand));
        if (shows_type)
            machine_precedent(m, name_pair(name, tensor->grid->shape));
        name = step->filling ? step->filling : name;
        tensor_write(m, tensor, held_atom(m, name, tensor->grid, step), true);
        tensor->buffer->pending = step->sent ? step : NULL;
    }
}

// A collective reads its operands until it is waited for.
static void vouch_for_sent(Machine *m, const Step *collective) {
    for (uint32_t i = 0; i < collective->count; i++) {
        const Operand *operand = &collective->sent[i];
        uint64_t now = datum_see(m, &operand->datum).name;
        if (operand->written || now == collective->readings[i].seen.name ||
            machine_precedent(m, name_triple(SALT_STEP, collective->key, now)))
            continue;
        machine_fault(m, STATUS_FINDING, "%s is overwritten before %s, while %s still reads it",
                      collective->site.graph->nodes[operand->node].name, site_node(m->site)->name,
                      site_node(collective->site)->name);
    }
}

static void note_collective(Machine *m, Step *step) {
    const Operand *operands = m->call.operands.items;
    if (!text_starts(step->op->brief, "wait_tensor")) {
        step->sent = NEW_COPY(m->arena, Operand, operands, step->count);
        return;
    }
    for (uint32_t i = 0; i < step->count; i++)
        if (is_tensor(&operands[i]) && operands[i].datum.tensor.buffer->pending)
            vouch_for_sent(m, operands[i].datum.tensor.buffer->pending);
}

// Two runs of an effect differ, even on the same operands. A collective's do not: a checkpoint may
// repeat one.
static void note_effect(Machine *m, Step *step, const OpFacts *facts) {
    Program *program = m->program;
    if (facts->is_assertion) {
        VEC_PUSH(m->arena, program->assertions, step);
        return;
    }
    if (!op_has(step->op, OP_COLLECTIVE)) {
        uint32_t *runs = map_slot(m->arena, &program->repeats, step->key);
        step->key = name_pair(step->key, ++*runs);
    }
    VEC_PUSH(m->arena, program->effects, step);
}

static bool may_return_a_view(const Op *op) {
    if (op_has(op, OP_KNOWN))
        return op_has(op, OP_MAY_ALIAS);
    return text_starts(op->name, "method.") || text_starts(op->name, "module.") ||
           text_starts(op->name, "py.") || text_starts(op->name, "operator.") ||
           text_starts(op->name, "aten.") || text_starts(op->name, "prims.");
}

static void note_kin(Machine *m, Step *step) {
    const Operand *operands = m->call.operands.items;
    uint32_t count = m->call.operands.count;
    if (count && is_tensor(operands) && !operands->datum.tensor.real && step->op->inplace_twin &&
        !op_has(step->op, OP_POINTWISE) && !operands->in_list)
        step->like = NEW_COPY(m->arena, Tensor, &operands->datum.tensor, 1);
    if (!may_return_a_view(step->op))
        return;
    Tensor *aliases = NEW_RAW(m->arena, Tensor, count);
    for (uint32_t i = 0; i < count; i++)
        if (is_tensor(&operands[i]))
            aliases[step->n_aliases++] = operands[i].datum.tensor;
    step->alias = aliases;
    const Op *op = step->op;
    if (step->n_aliases > 1 && op->n_results == 1 && !op->results[0].is_list)
        aliases[0] = aliases[machine_choose(m, step->key, step->n_aliases)];
}

Step *call_run(Machine *m, uint64_t generator, bool has_effect) {
    const Invocation *call = &m->call;
    OpFacts facts = op_facts(m, call->op);
    bool lasts = m->explains || generator || has_effect || op_has(call->op, OP_COLLECTIVE);
    while (!lasts && m->passing_readings.count < call->operands.count)
        VEC_PUSH(m->arena, m->passing_readings, (Reading){0});
    Reading *readings =
        lasts ? NEW_RAW(m->arena, Reading, call->operands.count) : m->passing_readings.items;
    Step *step = lasts ? NEW_RAW(m->arena, Step, 1) : &m->passing;
    *step = (Step){.site = m->site,
                   .op = call->op,
                   .op_name = facts.name,
                   .constants = call->constants,
                   .generator = generator,
                   .readings = readings,
                   .count = call->operands.count,
                   .counts_from_end = call->counts_from_end};
    read_operands(m, step, &facts, readings);
    for (uint32_t i = 0; i < step->count; i++) {
        Operand *operand = &call->operands.items[i];
        operand->written &= is_tensor(operand);
        step->writes |= operand->written;
    }
    if (step->writes)
        call_note_overlaps(m, step);
    step->overlaps += step->overlaps ? call->texts : 0;
    if (generator || step->overlaps)
        step->key = name_triple(step->key, generator, step->overlaps);
    if (has_effect)
        note_effect(m, step, &facts);
    if (machine_is_first(m))
        VEC_PUSH(m->arena, m->steps, step->key);
    if (op_has(call->op, OP_DISPUTED) && m->two_files)
        m->doubt = (Fault){
            STATUS_UNDECIDED, m->site,
            arena_printf(m->arena, "%s is given other schemas for the two graphs", call->op->name)};
    if (facts.filling)
        step->filling = filling_name(m, facts.filling);
    if (op_has(call->op, OP_COLLECTIVE))
        note_collective(m, step);
    note_kin(m, step);
    if (step->writes)
        write_operands(m, step);
    return step;
}

const Step *step_keep(Machine *m, const Step *step) {
    if (step != &m->passing)
        return step;
    Step *kept = NEW_COPY(m->arena, Step, step, 1);
    kept->readings = NEW_COPY(m->arena, Reading, step->readings, step->count);
    return kept;
}

void call_mark_writes(Machine *m) {
    Writes writes = node_writes(m->arena, m->site.graph, m->site.node);
    if (!writes.count)
        return;
    bool *written = NEW(m->arena, bool, site_node(m->site)->n_inputs);
    for (uint32_t i = 0; i < writes.count; i++)
        written[writes.items[i].slot] = true;
    for (uint32_t i = 0; i < m->call.operands.count; i++)
        m->call.operands.items[i].written = written[m->call.operands.items[i].slot];
}

uint64_t call_generator(const Machine *m) {
    return node_is_random(m->site.graph, m->site.node) ? m->program->generator : 0;
}

// How far a draw moves the generator is taken to depend on all that it was given.
void call_advance(Machine *m, const Step *step) {
    if (!step->generator)
        return;
    m->program->generator = name_pair(SALT_GENERATOR, step->key) | 1;
    VEC_PUSH(m->arena, m->program->draws, step);
}

// The running node's subgraph at `slot`, or NULL.
static const Body *body_at(Machine *m, uint32_t slot) {
    const Graph *g = m->site.graph->nodes[site_node(m->site)->inputs[slot]].detail->subgraph;
    return g ? subgraph_body(m, g) : NULL;
}

bool call_has_effect(Machine *m, const Op *op) {
    bool found =
        op_has(op, OP_EFFECT | OP_COLLECTIVE | OP_RESHAPES_IN_PLACE) || !op_has(op, OP_KNOWN);
    for (uint32_t slot = 0; op_has(op, OP_HIGHER_ORDER) && slot < site_node(m->site)->n_inputs;
         slot++)
        found |= body_at(m, slot) && body_at(m, slot)->has_effect;
    return found;
}

// Any operand may be the one whose storage a subgraph addresses.
static void expose_to_subgraphs(Machine *m) {
    bool addresses = false;
    for (uint32_t slot = 0; slot < site_node(m->site)->n_inputs; slot++)
        addresses |= body_at(m, slot) && body_at(m, slot)->addresses;
    for (uint32_t i = 0; addresses && i < m->call.operands.count; i++)
        m->call.operands.items[i].shows = SHOWS_STORAGE;
}

// After t_, set_ or resize_ the tensor may show any part of its storage, or of the other operand's.
static Datum reshaped_in_place(Machine *m, const Step *step) {
    for (uint32_t i = 1; i < m->call.operands.count; i++)
        if (is_tensor(&m->call.operands.items[i]))
            VEC_PUSH(m->arena, m->program->escaped, m->call.operands.items[i].datum);
    Tensor tensor = m->call.operands.items[0].datum.tensor;
    const Type *type =
        type_trusted(m, &(Claim){site_node(m->site)->type, step->key, .stale = true});
    Tensor outline = tensor_outline(m, type, step->key, step->key);
    outline = (Tensor){NULL, outline.grid->row_major, step->key, step->key, .distinct = true};
    Datum result =
        datum_of_tensor(tensor_derive(m, &tensor, outline, DERIVE_ADDRESSES, step->key, true));
    // It is the operand itself that changes, under each name that an in-place op has given it.
    const Graph *g = m->site.graph;
    for (NodeId id = m->call.operands.items[0].node; id != NO_NODE && --m->patience > 0;) {
        m->frame.data[id] = result;
        if (id < g->n_inputs)
            VEC_PUSH(m->arena, m->program->escaped, result);
        id = op_has(g->nodes[id].op, OP_MUTATES) ? node_operand_at(&g->nodes[id], 0) : NO_NODE;
    }
    return result;
}

static const Operand *operand_with_alias(const Machine *m, char alias) {
    for (uint32_t i = 0; alias && i < m->call.operands.count; i++) {
        const Operand *operand = &m->call.operands.items[i];
        int index = operand->written && operand->parameter
                        ? op_param_index(m->call.op, operand->parameter)
                        : -1;
        if (index >= 0 && m->call.op->params[index].alias == alias)
            return operand;
    }
    return NULL;
}

// Result `index` of an op that returns what it wrote. False if it is a result of its own.
static bool returned_operand(Machine *m, const Step *step, uint32_t index, Datum *result) {
    const Operand *first = operand_with_alias(m, step->op->results[index].alias);
    if (!first)
        return false;
    *result = first->in_list ? tuple_new(m, step, 0, false) : first->datum;
    const Operand *end = m->call.operands.items + m->call.operands.count;
    for (const Operand *o = first; first->in_list && o < end && o->parameter == first->parameter;
         o++)
        tuple_set(m, result, &INT_VALUE(o->index), o->datum);
    return true;
}

void call_return_written(Machine *m, const Datum *tuple) {
    Datum item;
    for (uint32_t i = 0; tuple->step->writes && i < tuple->step->op->n_results; i++)
        if (returned_operand(m, tuple->step, i, &item))
            tuple_set(m, tuple, &INT_VALUE(tuple->tuple.first + i), item);
}

Datum run_call(Machine *m) {
    const Op *op = site_node(m->site)->op;
    bool learnt = !op_has(op, OP_KNOWN) && signatures_bind(m);
    if (!learnt) {
        call_begin(m, op);
        call_add_node(m, 0);
        call_mark_writes(m);
    }
    if (op_has(op, OP_HIGHER_ORDER))
        expose_to_subgraphs(m);
    Step *step = call_run(m, call_generator(m), !learnt && call_has_effect(m, op));
    call_advance(m, step);
    Datum result;
    if (op_has(op, OP_RESHAPES_IN_PLACE) && step->count && is_tensor(m->call.operands.items))
        return reshaped_in_place(m, step);
    if (step->writes && op->n_results == 1 && returned_operand(m, step, 0, &result))
        return result;
    result = call_result(m, step, step->key);
    if (result.kind == DATUM_TUPLE)
        call_return_written(m, &result);
    return result;
}
