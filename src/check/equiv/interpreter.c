#include "check/equiv/interpreter.h"

#include "support/hash.h"

bool original_did(Interpreter *in, uint64_t hash) {
    if (in_original(in))
        map_put(in->arena, &in->original.facts, hash, 0);
    return map_get(&in->original.facts, hash) != MAP_NONE;
}

// A proof seldom asks, so the calls are indexed only now.
bool original_ran(Interpreter *in, uint64_t key) {
    OriginalRun *run = &in->original;
    for (; run->n_indexed < run->calls.count; run->n_indexed++)
        map_put(in->arena, &run->facts, run->calls.items[run->n_indexed], 0);
    return map_get(&run->facts, key) != MAP_NONE;
}

uint64_t first_number(Interpreter *in, uint64_t key, uint64_t number) {
    const uint64_t *first = memo_get(&in->numbers, key);
    if (!first)
        memo_put(in->arena, &in->numbers, key, NEW_COPY(in->arena, uint64_t, &number, 1));
    return first ? *first : number;
}

// The first few such calls are checked in every combination, and the others side by side.
uint32_t choose_case(Interpreter *in, uint64_t call, uint32_t count) {
    enum { MOST_COMBINATIONS = 16 };
    uint64_t key = hash_pair(SALT_CASE, call);
    bool combines = (uint64_t)in->n_cases * count <= MOST_COMBINATIONS;
    uint32_t choice = combines ? in->this_case / in->n_cases : in->this_case;
    if (!memo_get(&in->numbers, key))
        in->n_cases = combines ? in->n_cases * count : in->n_cases > count ? in->n_cases : count;
    return (uint32_t)first_number(in, key, choice) % count;
}

static CheckNote make_note(Interpreter *in, Status status, const char *format, va_list args) {
    Buf message = {.arena = in->arena};
    buf_vprintf(&message, format, args);
    return (CheckNote){status, in->site, buf_text(&message)};
}

void note_difference(Interpreter *in, Status status, const char *format, ...) {
    if (in->difference.status == STATUS_FINDING || in->difference.status == status)
        return;
    va_list args;
    va_start(args, format);
    in->difference = make_note(in, status, format, args);
    va_end(args);
}

void note_doubt(Interpreter *in, const char *format, ...) {
    va_list args;
    va_start(args, format);
    in->doubt = make_note(in, STATUS_UNDECIDED, format, args);
    va_end(args);
}

void note_assumption(Interpreter *in, const char *code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    CheckNote assumption = make_note(in, STATUS_OK, format, args);
    va_end(args);
    assumption.code = code;
    VEC_PUSH(in->arena, in->assumptions, assumption);
}

uint64_t scalar_hash(Dim value) {
    return hash_pair(SALT_DIM, value);
}

static uint64_t leaf_bits(const Value *v) {
    switch (v->kind) {
    case VALUE_BOOL:
    case VALUE_INT:
    case VALUE_FLOAT: // its bits
        return v->integer;
    case VALUE_OPERAND:
        return v->slot;
    case VALUE_DTYPE:
        return hash_bytes(v->dtype->name, strlen(v->dtype->name));
    case VALUE_OP:
        return str_index(v->op->name);
    case VALUE_STRING:
    case VALUE_DEVICE:
    case VALUE_ENUM:
    case VALUE_OPAQUE:
        return str_index(v->text);
    default:
        return 0;
    }
}

uint64_t container_hash(const Value *v) {
    return hash_pair(value_is_sequence(v) ? VALUE_LIST : v->kind, v->count);
}

uint64_t constant_hash(const Value *v) {
    if (v->kind == VALUE_SYMBOLIC || (v->kind == VALUE_INT && dim_is_constant(v->integer)))
        return scalar_hash(v->dim);
    if (v->kind < VALUE_LIST)
        return hash_triple(SALT_CONSTANT, v->kind, leaf_bits(v));
    uint64_t hash = container_hash(v);
    for (uint32_t i = 0; i < value_width(v); i++)
        hash = hash_pair(hash, constant_hash(&v->items[i]));
    return hash;
}

ValueRead value_read(Interpreter *in, const AbsValue *val) {
    if (val->kind == ABS_SCALAR || val->kind == ABS_TUPLE)
        return (ValueRead){.hash = val->hash, .record = val->record};
    Elements elements = tensor_elements(in->mem, &val->tensor);
    uint64_t hash = elements_hash(in->mem, elements);
    const CutPoint *cut = in->cuts ? memo_get(in->cuts, hash) : NULL;
    const Elements *wanted = cut ? memo_get(&in->cut_values, cut->want) : NULL;
    if (cut && in_original(in) && hash == cut->want)
        memo_put(in->arena, &in->cut_values, hash, NEW_COPY(in->arena, Elements, &elements, 1));
    if (wanted && !in_original(in) && hash == cut->got)
        return (ValueRead){cut->want, *wanted};
    if (val->kind == ABS_PARTS)
        return (ValueRead){.hash = hash_pair(hash, val->hash)};
    return (ValueRead){.hash = hash, .elements = elements};
}

AbsValue argument_value(Interpreter *in, const Node *node, const Value *v) {
    if (v->kind == VALUE_OPERAND)
        return in->frame.values[node_operand(node, v)];
    return (AbsValue){ABS_SCALAR, constant_hash(v)};
}

AbsTensor operand_tensor(Interpreter *in, uint32_t slot) {
    const AbsValue *val = &in->frame.values[ref_node(in->site)->inputs[slot]];
    if (val->kind == ABS_TENSOR)
        return val->tensor;
    uint64_t hash = value_read(in, val).hash;
    AbsTensor unallocated =
        tensor_of_type(in->mem, type_of_kind(in->ctx, TYPE_UNKNOWN), hash, hash);
    return tensor_allocate(in->mem, unallocated,
                           elements_atom(in->mem, hash, unallocated.meta, val->record));
}
