// Runs the pending call: hashes what it reads, and writes the operands that it writes.
#include "check/equiv/call.h"
#include "check/equiv/algebra.h"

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
    Visibility visible = operand->visible > facts->visible ? operand->visible : facts->visible;
    if (visible != VISIBLE_VALUES)
        seen.hash = hash_pair(seen.hash, tensor->strides);
    else if (draws && operand->leading) // it draws in the order of addresses
        seen.hash = hash_pair(seen.hash, tensor->order);
    if (tensor->storage->conj_or_neg &&
        (visible != VISIBLE_VALUES || op_has(in->call->op, OP_READS_BITS)))
        seen.hash = scramble(seen.hash);
    if (visible == VISIBLE_STORAGE) {
        uint64_t place = hash_pair(tensor->meta->hash, tensor->storage->provenance);
        bool reads_nothing = op_has(in->call->op, OP_METADATA);
        seen.hash = hash_pair(seen.hash, reads_nothing ? place : tensor_storage_hash(tensor));
        tensor_addressed(tensor);
    }
    return seen;
}

static void read_operands(Interpreter *in, CallRecord *record, const OpFacts *facts,
                          OperandRead *reads) {
    const PendingCall *call = in->call;
    bool commutes = facts->commutes && call->operands.count == 2 && !call->constants;
    uint64_t total = 0;
    for (uint32_t i = 0; i < call->operands.count; i++) {
        const Operand *operand = &call->operands.items[i];
        ValueRead seen = read_operand(in, operand, facts, record->generator != 0);
        total += hash_pair(commutes ? 0 : operand->label, seen.hash);
        if (is_tensor(operand) && !facts->ignores_order)
            record->order += hash_pair(operand->label, operand->val.tensor.order);
        if (is_tensor(operand) && in->mem->one_float)
            record->dtypes = hash_pair(record->dtypes, MAP_KEY(operand->val.tensor.meta->dtype));
        if (reads)
            reads[i] = (OperandRead){operand->label, operand->node, seen};
    }
    record->key = hash_triple(facts->hash, call->constants, total);
}

uint64_t call_key(Interpreter *in) {
    CallRecord record = {0};
    read_operands(in, &record, op_facts(in, in->call->op), NULL);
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
    bool gives_type = in_original(in) && has_one_dtype(in->call);
    for (uint32_t i = 0; i < in->call->operands.count; i++) {
        const Operand *operand = &in->call->operands.items[i];
        if (!operand->written)
            continue;
        const AbsTensor *tensor = &operand->val.tensor;
        uint64_t hash = hash_triple(SALT_CALL, record->key, operand->label);
        if (writes_as_twin(record->op, operand))
            hash =
                operand->in_list ? item_hash(record->key, &INT_VALUE(operand->index)) : record->key;
        if (op_has(record->op, OP_POINTWISE) && !record->fill && tensor->strides_known &&
            meta_repeats(tensor->meta) && !original_did(in, hash_pair(hash, tensor->meta->hash)))
            note_difference(in, STATUS_FINDING, "%s writes %s, whose elements share memory",
                            ref_node(in->site)->name, operand_words(in, operand));
        if (gives_type)
            original_did(in, hash_pair(hash, tensor->meta->shape));
        hash = record->fill ? record->fill : hash;
        bool is_result = in->algebra && writes_as_twin(record->op, operand) && !operand->in_list;
        tensor_write(in->mem, tensor,
                     is_result ? algebra_result(in, record, hash, tensor->meta)
                               : elements_atom(in->mem, hash, tensor->meta, record),
                     true);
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
    const Operand *operands = in->call->operands.items;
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

static void note_aliases(Interpreter *in, CallRecord *record) {
    const Operand *operands = in->call->operands.items;
    uint32_t count = in->call->operands.count;
    if (count && is_tensor(operands) && !operands->val.tensor.strides_known &&
        record->op->inplace_twin && !op_has(record->op, OP_POINTWISE) && !operands->in_list)
        record->like = NEW_COPY(in->arena, AbsTensor, &operands->val.tensor, 1);
    if (!op_may_alias(record->op))
        return;
    ResultPlace *places = record->places = NEW(in->arena, ResultPlace, count);
    for (uint32_t i = 0; i < count; i++)
        if (is_tensor(&operands[i]))
            places[record->n_places++].within = operands[i].val.tensor;
    const Op *op = record->op;
    if (record->n_places > 1 && op->n_results == 1 && !op->results[0].is_list)
        places[0] = places[choose_case(in, record->key, record->n_places)];
}

CallRecord *call_run_seeded(Interpreter *in, uint64_t generator, bool has_effect) {
    PendingCall *call = in->call;
    const OpFacts *facts = op_facts(in, call->op);
    bool lasts =
        in->mem->reader.explains || generator || has_effect || op_has(call->op, OP_COLLECTIVE);
    while (!lasts && call->scratch_reads.count < call->operands.count)
        VEC_PUSH(in->arena, call->scratch_reads, (OperandRead){0});
    OperandRead *reads =
        lasts ? NEW_RAW(in->arena, OperandRead, call->operands.count) : call->scratch_reads.items;
    CallRecord *record = lasts ? NEW_RAW(in->arena, CallRecord, 1) : &call->scratch;
    *record = (CallRecord){.site = in->site,
                           .op = call->op,
                           .op_hash = facts->hash,
                           .constants = call->constants,
                           .generator = generator,
                           .reads = reads,
                           .count = call->operands.count,
                           .counts_from_end = call->counts_from_end};
    read_operands(in, record, facts, reads);
    for (uint32_t i = 0; i < record->count; i++) {
        Operand *operand = &call->operands.items[i];
        operand->written &= is_tensor(operand);
        record->writes |= operand->written;
    }
    if (record->writes)
        call_note_overlaps(in, record);
    record->overlaps += record->overlaps ? call->subgraphs : 0;
    if (generator || record->overlaps)
        record->key = hash_triple(record->key, generator, record->overlaps);
    if (has_effect)
        note_effect(in, record, facts);
    if (in_original(in))
        VEC_PUSH(in->arena, in->original.calls, record->key);
    if (op_has(call->op, OP_DISPUTED) && in->two_files)
        note_doubt(in, "%s is given other schemas for the two graphs", call->op->name);
    if (facts->fill)
        record->fill = fill_hash(in, facts->fill);
    if (op_has(call->op, OP_COLLECTIVE))
        note_collective(in, record);
    note_aliases(in, record);
    if (record->writes)
        write_operands(in, record);
    return record;
}

const CallRecord *record_keep(Interpreter *in, const CallRecord *record) {
    if (record != &in->call->scratch)
        return record;
    CallRecord *kept = NEW_COPY(in->arena, CallRecord, record, 1);
    kept->reads = NEW_COPY(in->arena, OperandRead, record->reads, record->count);
    return kept;
}

// How far a draw moves the generator is taken to depend on all that it was given.
void call_advance(Interpreter *in, const CallRecord *record) {
    if (!record->generator)
        return;
    in->program->generator = hash_pair(SALT_GENERATOR, record->key) | 1;
    VEC_PUSH(in->arena, in->program->draws, record);
}

// Runs the pending call if it is one of Inductor's seeds, or a draw that those replace. Else NULL.
// The k-th seed that the rewrite uses stands for the generator's state at the original's k-th draw.
static CallRecord *run_as_draw(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Op *op = in->call->op;
    if (text_starts(op->name, "prims.inductor_seed"))
        return call_run_seeded(in, hash_pair(SALT_GENERATOR, ++in->program->n_seeds), false);
    bool seeded = text_starts(op->name, "prims.inductor_rand") && op_has(op, OP_SEEDED);
    NodeId seed = node_operand(node, node_arg(node, "seed"));
    if (op != node->op ||
        (seeded ? seed == NO_NODE
                : !op_is(op, "aten.rand.default") && !op_is(op, "aten.randn.default") &&
                      !op_is(op, "aten.randint.low")))
        return NULL;
    const char *name = node_arg(node, "low") ? "aten.randint.low"
                       : text_is(seeded ? value_text(node_arg(node, "mode")) : op->brief, "randn")
                           ? "aten.randn.default"
                           : "aten.rand.default";
    uint64_t generator = in->program->generator;
    if (seeded)
        generator = first_number(
            in, hash_pair(SALT_GENERATOR, value_read(in, &in->frame.values[seed]).hash), generator);
    call_begin(in, op_get(in->ctx, name));
    for (const char *const *kept = (const char *[]){"size", "low", "high", NULL}; *kept; kept++)
        if (node_arg(node, *kept))
            call_add(in, intern(in->ctx, *kept), 0, node_arg(node, *kept));
    CallRecord *record = call_run_seeded(in, generator, false);
    record->dtypes = node->call->index + 1; // its type is not that of the other spelling
    if (generator == in->program->generator)
        call_advance(in, record);
    in->reseeded |= seeded;
    return record;
}

CallRecord *call_run(Interpreter *in, bool has_effect) {
    CallRecord *record = in->new_seeds ? run_as_draw(in) : NULL;
    if (record)
        return record;
    bool draws = node_is_random(in->site.graph, in->site.node);
    record = call_run_seeded(in, draws ? in->program->generator : 0, has_effect);
    call_advance(in, record);
    return record;
}
