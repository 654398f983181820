// Runs a call: names what it reads, notes operands that overlap, and writes its results.
#include "check/equiv/interpreter.h"

#include "ir/effects.h"

static bool is_tensor(const Operand *operand) {
    return operand->val.kind == ABS_TENSOR;
}

// Whether the op is the in-place twin of one that returns what this writes.
static bool writes_as_twin(const Op *op, const Operand *operand) {
    return operand->leading && !op_has(op, OP_CUSTOM);
}

static ValueRead read_operand(Interpreter *in, const Operand *operand, const OpFacts *facts,
                              bool draws) {
    if (!is_tensor(operand))
        return value_read(in, &operand->val);
    const AbsTensor *tensor = &operand->val.tensor;
    ValueRead seen =
        facts->ignores_first && operand->leading
            ? (ValueRead){.hash = tensor->meta->shape, .sizes_unknown = tensor->meta->sizes_unknown}
            : value_read(in, &operand->val);
    Visibility visible =
        operand->visible > facts->visible ? operand->visible : (Visibility)facts->visible;
    if (visible != VISIBLE_VALUES)
        seen.hash = hash_pair(seen.hash, tensor->strides);
    else if (draws && operand->leading) // it draws in the order of addresses
        seen.hash = hash_pair(seen.hash, tensor->order);
    if (tensor->storage->conj_or_neg &&
        (visible != VISIBLE_VALUES || op_has(in->call.op, OP_READS_BITS)))
        seen.hash = scramble(seen.hash);
    if (visible == VISIBLE_STORAGE) {
        const Contents *all = op_has(in->call.op, OP_METADATA) ? NULL : tensor->storage->root->now;
        seen.hash = hash_triple(hash_pair(seen.hash, tensor->storage->provenance),
                                tensor->meta->hash, all ? all->fingerprint : 0);
        tensor_addressed(tensor);
    }
    return seen;
}

static void read_operands(Interpreter *in, CallRecord *record, const OpFacts *facts,
                          OperandRead *reads) {
    const PendingCall *call = &in->call;
    bool commutes = facts->commutes && call->operands.count == 2 && !call->constants;
    uint64_t total = 0;
    for (uint32_t i = 0; i < call->operands.count; i++) {
        const Operand *operand = &call->operands.items[i];
        ValueRead seen = read_operand(in, operand, facts, record->generator != 0);
        total += hash_pair(commutes ? 0 : operand->label, seen.hash);
        if (is_tensor(operand) && !facts->ignores_order)
            record->order += hash_pair(operand->label, operand->val.tensor.order);
        if (reads)
            reads[i] = (OperandRead){operand->label, operand->node, seen};
    }
    record->key = hash_triple(facts->hash, call->constants, total);
}

uint64_t call_key(Interpreter *in) {
    OpFacts facts = op_facts(in, in->call.op);
    CallRecord record = {0};
    read_operands(in, &record, &facts, NULL);
    return record.key;
}

static bool has_one_dtype(const PendingCall *call) {
    const Operand *operands = call->operands.items;
    for (uint32_t i = 0; i < call->operands.count; i++)
        if (is_tensor(&operands[i]) && is_tensor(operands) &&
            operands[i].val.tensor.meta->dtype != operands->val.tensor.meta->dtype)
            return false;
    return true;
}

static void write_operands(Interpreter *in, const CallRecord *record) {
    // If nothing is promoted, the functional twin's result has the type of what this writes.
    bool gives_type = in_original(in) && has_one_dtype(&in->call);
    for (uint32_t i = 0; i < in->call.operands.count; i++) {
        const Operand *operand = &in->call.operands.items[i];
        if (!operand->written)
            continue;
        const AbsTensor *tensor = &operand->val.tensor;
        uint64_t hash = hash_triple(SALT_CALL, record->key, operand->label);
        if (writes_as_twin(record->op, operand))
            hash = operand->in_list ? item_hash(in, record->key, &INT_VALUE(operand->index))
                                    : record->key;
        if (op_has(record->op, OP_POINTWISE) && !record->fill && tensor->strides_known &&
            meta_repeats(tensor->meta) && !original_did(in, hash_pair(hash, tensor->meta->hash)))
            note_difference(in, STATUS_FINDING, "%s writes %s, whose elements share memory",
                            ref_node(in->site)->name, operand_words(in, operand));
        if (gives_type)
            original_did(in, hash_pair(hash, tensor->meta->shape));
        hash = record->fill ? record->fill : hash;
        tensor_write(in, tensor, elements_atom(in, hash, tensor->meta, record), true);
        tensor->storage->pending = record->sent ? record : NULL;
    }
}

// A collective reads its operands until it is waited for.
static void check_sent_operands(Interpreter *in, const CallRecord *collective) {
    for (uint32_t i = 0; i < collective->count; i++) {
        const Operand *operand = &collective->sent[i];
        uint64_t now = value_read(in, &operand->val).hash;
        if (operand->written || now == collective->reads[i].seen.hash ||
            original_did(in, hash_triple(SALT_CALL, collective->key, now)))
            continue;
        note_difference(in, STATUS_FINDING, "%s is overwritten before %s, while %s still reads it",
                        collective->site.graph->nodes[operand->node].name, ref_node(in->site)->name,
                        ref_node(collective->site)->name);
    }
}

static void note_collective(Interpreter *in, CallRecord *record) {
    const Operand *operands = in->call.operands.items;
    if (!text_starts(record->op->brief, "wait_tensor")) {
        record->sent = NEW_COPY(in->arena, Operand, operands, record->count);
        return;
    }
    for (uint32_t i = 0; i < record->count; i++)
        if (is_tensor(&operands[i]) && operands[i].val.tensor.storage->pending)
            check_sent_operands(in, operands[i].val.tensor.storage->pending);
}

// Two runs of an effect differ, even on the same operands. A collective's do not: a checkpoint may
// repeat one.
static void note_effect(Interpreter *in, CallRecord *record, const OpFacts *facts) {
    Program *program = in->program;
    if (facts->is_assertion) {
        VEC_PUSH(in->arena, program->assertions, record);
        return;
    }
    if (!op_has(record->op, OP_COLLECTIVE)) {
        uint32_t *runs = map_slot(in->arena, &program->repeats, record->key);
        record->key = hash_pair(record->key, ++*runs);
    }
    VEC_PUSH(in->arena, program->effects, record);
}

static bool may_return_a_view(const Op *op) {
    if (op_has(op, OP_KNOWN))
        return op_has(op, OP_MAY_ALIAS);
    return text_starts(op->name, "method.") || text_starts(op->name, "module.") ||
           text_starts(op->name, "py.") || text_starts(op->name, "operator.") ||
           text_starts(op->name, "aten.") || text_starts(op->name, "prims.");
}

static void note_aliases(Interpreter *in, CallRecord *record) {
    const Operand *operands = in->call.operands.items;
    uint32_t count = in->call.operands.count;
    if (count && is_tensor(operands) && !operands->val.tensor.strides_known &&
        record->op->inplace_twin && !op_has(record->op, OP_POINTWISE) && !operands->in_list)
        record->like = NEW_COPY(in->arena, AbsTensor, &operands->val.tensor, 1);
    if (!may_return_a_view(record->op))
        return;
    AbsTensor *aliases = NEW_RAW(in->arena, AbsTensor, count);
    for (uint32_t i = 0; i < count; i++)
        if (is_tensor(&operands[i]))
            aliases[record->n_aliases++] = operands[i].val.tensor;
    record->alias = aliases;
    const Op *op = record->op;
    if (record->n_aliases > 1 && op->n_results == 1 && !op->results[0].is_list)
        aliases[0] = aliases[choose_case(in, record->key, record->n_aliases)];
}

CallRecord *call_run(Interpreter *in, uint64_t generator, bool has_effect) {
    const PendingCall *call = &in->call;
    OpFacts facts = op_facts(in, call->op);
    bool lasts = in->explains || generator || has_effect || op_has(call->op, OP_COLLECTIVE);
    while (!lasts && in->scratch_reads.count < call->operands.count)
        VEC_PUSH(in->arena, in->scratch_reads, (OperandRead){0});
    OperandRead *reads =
        lasts ? NEW_RAW(in->arena, OperandRead, call->operands.count) : in->scratch_reads.items;
    CallRecord *record = lasts ? NEW_RAW(in->arena, CallRecord, 1) : &in->scratch_record;
    *record = (CallRecord){.site = in->site,
                           .op = call->op,
                           .op_hash = facts.hash,
                           .constants = call->constants,
                           .generator = generator,
                           .reads = reads,
                           .count = call->operands.count,
                           .counts_from_end = call->counts_from_end};
    read_operands(in, record, &facts, reads);
    for (uint32_t i = 0; i < record->count; i++) {
        Operand *operand = &call->operands.items[i];
        operand->written &= is_tensor(operand);
        record->writes |= operand->written;
    }
    if (record->writes)
        call_note_overlaps(in, record);
    record->overlaps += record->overlaps ? call->texts : 0;
    if (generator || record->overlaps)
        record->key = hash_triple(record->key, generator, record->overlaps);
    if (has_effect)
        note_effect(in, record, &facts);
    if (in_original(in))
        VEC_PUSH(in->arena, in->records, record->key);
    if (op_has(call->op, OP_DISPUTED) && in->two_files)
        in->doubt =
            (CheckNote){STATUS_UNDECIDED, in->site,
                        arena_printf(in->arena, "%s is given other schemas for the two graphs",
                                     call->op->name)};
    if (facts.fill)
        record->fill = fill_hash(in, facts.fill);
    if (op_has(call->op, OP_COLLECTIVE))
        note_collective(in, record);
    note_aliases(in, record);
    if (record->writes)
        write_operands(in, record);
    return record;
}

const CallRecord *record_keep(Interpreter *in, const CallRecord *record) {
    if (record != &in->scratch_record)
        return record;
    CallRecord *kept = NEW_COPY(in->arena, CallRecord, record, 1);
    kept->reads = NEW_COPY(in->arena, OperandRead, record->reads, record->count);
    return kept;
}

void call_mark_writes(Interpreter *in) {
    Writes writes = node_writes(in->arena, in->site.graph, in->site.node);
    if (!writes.count)
        return;
    bool *written = NEW(in->arena, bool, ref_node(in->site)->n_inputs);
    for (uint32_t i = 0; i < writes.count; i++)
        written[writes.items[i].slot] = true;
    for (uint32_t i = 0; i < in->call.operands.count; i++)
        in->call.operands.items[i].written = written[in->call.operands.items[i].slot];
}

uint64_t call_generator(const Interpreter *in) {
    return node_is_random(in->site.graph, in->site.node) ? in->program->generator : 0;
}

// How far a draw moves the generator is taken to depend on all that it was given.
void call_advance(Interpreter *in, const CallRecord *record) {
    if (!record->generator)
        return;
    in->program->generator = hash_pair(SALT_GENERATOR, record->key) | 1;
    VEC_PUSH(in->arena, in->program->draws, record);
}

// The running node's subgraph at `slot`, or NULL.
static const BodySummary *body_at(Interpreter *in, uint32_t slot) {
    const Graph *g = in->site.graph->nodes[ref_node(in->site)->inputs[slot]].detail->subgraph;
    return g ? subgraph_body(in, g) : NULL;
}

bool call_has_effect(Interpreter *in, const Op *op) {
    bool found =
        op_has(op, OP_EFFECT | OP_COLLECTIVE | OP_RESHAPES_IN_PLACE) || !op_has(op, OP_KNOWN);
    for (uint32_t slot = 0; op_has(op, OP_HIGHER_ORDER) && slot < ref_node(in->site)->n_inputs;
         slot++)
        found |= body_at(in, slot) && body_at(in, slot)->has_effect;
    return found;
}

// Any operand may be the one whose storage a subgraph addresses.
static void expose_to_subgraphs(Interpreter *in) {
    bool addresses = false;
    for (uint32_t slot = 0; slot < ref_node(in->site)->n_inputs; slot++)
        addresses |= body_at(in, slot) && body_at(in, slot)->addresses;
    for (uint32_t i = 0; addresses && i < in->call.operands.count; i++)
        in->call.operands.items[i].visible = VISIBLE_STORAGE;
}

// After t_, set_ or resize_ the tensor may show any part of its storage, or of the other operand's.
static AbsValue reshaped_in_place(Interpreter *in, const CallRecord *record) {
    for (uint32_t i = 1; i < in->call.operands.count; i++)
        if (is_tensor(&in->call.operands.items[i]))
            VEC_PUSH(in->arena, in->program->escaped, in->call.operands.items[i].val);
    AbsTensor tensor = in->call.operands.items[0].val.tensor;
    const Type *type =
        checked_type(in, &(Annotation){ref_node(in->site)->type, record->key, .stale = true});
    AbsTensor unallocated = tensor_unallocated(in, type, record->key, record->key);
    unallocated =
        (AbsTensor){NULL, unallocated.meta->row_major, record->key, record->key, .distinct = true};
    AbsValue result =
        tensor_as_value(opaque_view(in, &tensor, unallocated, REACH_ADDRESSES, record->key, true));
    // It is the operand itself that changes, under each name that an in-place op has given it.
    const Graph *g = in->site.graph;
    for (NodeId id = in->call.operands.items[0].node; id != NO_NODE && --in->budget > 0;) {
        in->frame.values[id] = result;
        if (id < g->n_inputs)
            VEC_PUSH(in->arena, in->program->escaped, result);
        id = op_has(g->nodes[id].op, OP_MUTATES) ? node_operand_at(&g->nodes[id], 0) : NO_NODE;
    }
    return result;
}

static const Operand *operand_with_alias(const Interpreter *in, char alias) {
    for (uint32_t i = 0; alias && i < in->call.operands.count; i++) {
        const Operand *operand = &in->call.operands.items[i];
        int index = operand->written && operand->parameter
                        ? op_param_index(in->call.op, operand->parameter)
                        : -1;
        if (index >= 0 && in->call.op->params[index].alias == alias)
            return operand;
    }
    return NULL;
}

// Result `index` of an op that returns what it wrote. False if it is a result of its own.
static bool returned_operand(Interpreter *in, const CallRecord *record, uint32_t index,
                             AbsValue *result) {
    const Operand *first = operand_with_alias(in, record->op->results[index].alias);
    if (!first)
        return false;
    *result = first->in_list ? tuple_new(in, record, 0, false) : first->val;
    const Operand *end = in->call.operands.items + in->call.operands.count;
    for (const Operand *o = first; first->in_list && o < end && o->parameter == first->parameter;
         o++)
        tuple_set(in, result, &INT_VALUE(o->index), o->val);
    return true;
}

void call_return_written(Interpreter *in, const AbsValue *tuple) {
    AbsValue item;
    for (uint32_t i = 0; tuple->record->writes && i < tuple->record->op->n_results; i++)
        if (returned_operand(in, tuple->record, i, &item))
            tuple_set(in, tuple, &INT_VALUE(tuple->tuple.first + i), item);
}

AbsValue run_call(Interpreter *in) {
    const Op *op = ref_node(in->site)->op;
    bool learnt = !op_has(op, OP_KNOWN) && signatures_bind(in);
    if (!learnt) {
        call_begin(in, op);
        call_add_node(in, 0);
        call_mark_writes(in);
    }
    if (op_has(op, OP_HIGHER_ORDER))
        expose_to_subgraphs(in);
    CallRecord *record = call_run(in, call_generator(in), !learnt && call_has_effect(in, op));
    call_advance(in, record);
    AbsValue result;
    if (op_has(op, OP_RESHAPES_IN_PLACE) && record->count && is_tensor(in->call.operands.items))
        return reshaped_in_place(in, record);
    if (record->writes && op->n_results == 1 && returned_operand(in, record, 0, &result))
        return result;
    result = call_result(in, record, record->key);
    if (result.kind == ABS_TUPLE)
        call_return_written(in, &result);
    return result;
}
