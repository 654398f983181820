// Names for ops, constants and attrs, and the binding of a call's arguments to parameters. One call
// has one name however it is spelled: by position or keyword, with defaults or without, directly
// or through a wrapper.
#include "check/equiv/machine.h"

#include "support/hash.h"

static uint64_t text_name(const char *text) {
    return text ? hash_bytes(text, strlen(text)) : 0;
}

static uint64_t twin_name(const Op *op) {
    const char *name = op->inplace_twin ? op->inplace_twin : op->name;
    const char *overload = strrchr(name, '.');
    if (op_has(op, OP_CUSTOM | OP_RESHAPES_IN_PLACE) || !overload || overload - name < 2 ||
        overload[-1] != '_' || overload[-2] == '_')
        overload = NULL;
    if (overload)
        return name_pair(hash_bytes(name, (size_t)(overload - 1 - name)), text_name(overload));
    overload = strrchr(name, '.');
    size_t packet = overload ? (size_t)(overload - name) : strlen(name);
    return name_pair(hash_bytes(name, packet), text_name(overload));
}

static bool is_either_twin(const Op *op, const char *packet) {
    size_t length = strlen(packet);
    return text_starts(op->packet, packet) &&
           (op->packet[length] == 0 || text_is(op->packet + length, "_"));
}

static Shows op_shows(const Op *op) {
    if (op_has(op, OP_READS_STORAGE) || strstr(op->name, "as_strided") ||
        text_starts(op->name, "inductor."))
        return SHOWS_STORAGE;
    bool is_launch = op->code == OP_TRITON_MUTATION || op->code == OP_TRITON_FUNCTIONAL;
    return is_launch || op_has(op, OP_READS_STRIDES) ? SHOWS_STRIDES : SHOWS_VALUES;
}

static OpFacts study(const Op *op) {
    bool known = op_has(op, OP_KNOWN);
    return (OpFacts){
        .name = twin_name(op) | 1,
        .may_be_copy = may_be_plain_copy(op) && !op_has(op, OP_MUTATES),
        .is_assertion = known && op_has(op, OP_EFFECT) &&
                        (text_starts(op->brief, "_assert") || text_starts(op->brief, "_check") ||
                         text_starts(op->brief, "sym_constrain")),
        .commutes = (is_either_twin(op, "aten.add") || is_either_twin(op, "aten.mul")) &&
                    text_ends(op->name, ".Tensor"),
        .shows = op_shows(op),
        .ignores_order = op->cost == COST_MATMUL || op->cost == COST_ADD_MATMUL ||
                         op_has(op, OP_REDUCTION) ||
                         (op_has(op, OP_FACTORY) && !text_ends(op->brief, "_like")),
        .filling = op_filling(op),
        .ignores_first = op_has(op, OP_FACTORY | OP_METADATA) || is_either_twin(op, "aten.fill") ||
                         is_either_twin(op, "aten.zero") || is_either_twin(op, "aten.copy") ||
                         is_either_twin(op, "aten._foreach_copy"),
    };
}

OpFacts op_facts(Machine *m, const Op *op) {
    while (m->op_facts.count <= op->index)
        VEC_PUSH(m->arena, m->op_facts, (OpFacts){0});
    if (!m->op_facts.items[op->index].name)
        m->op_facts.items[op->index] = study(op);
    return m->op_facts.items[op->index];
}

uint64_t scalar_name(Dim value) {
    return name_pair(SALT_DIM, value);
}

static uint64_t leaf_bits(const Value *v) {
    uint64_t bits = 0;
    switch (v->kind) {
    case VALUE_BOOL:
    case VALUE_INT:
        return v->integer;
    case VALUE_FLOAT:
        memcpy(&bits, &v->number, sizeof bits);
        return bits;
    case VALUE_OPERAND:
        return v->slot;
    case VALUE_DTYPE:
        return text_name(v->dtype->name);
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

static uint64_t container_name(const Value *v) {
    return name_pair(value_is_sequence(v) ? VALUE_LIST : v->kind, v->count);
}

uint64_t constant_name(Machine *m, const Value *v) {
    if (v->kind == VALUE_SYMBOLIC || (v->kind == VALUE_INT && dim_is_constant(v->integer)))
        return scalar_name(v->dim);
    if (v->kind < VALUE_LIST)
        return name_triple(SALT_CONSTANT, v->kind, leaf_bits(v));
    uint64_t name = container_name(v);
    for (uint32_t i = 0; i < value_width(v); i++)
        name = name_pair(name, constant_name(m, &v->items[i]));
    return name;
}

static uint64_t parameter_label(Str parameter, uint32_t position) {
    return parameter ? 2 * (uint64_t)str_index(parameter) : 2 * (uint64_t)position + 1;
}

static uint64_t item_label(uint64_t label, uint32_t index) {
    return name_pair(label, index);
}

void call_begin(Machine *m, const Op *op) {
    m->call.op = op;
    m->call.constants = m->call.texts = 0;
    m->call.counts_from_end = false;
    m->call.operands.count = 0;
}

// Sums make the order of the arguments irrelevant.
static void add_constant(Machine *m, uint64_t label, uint64_t name) {
    m->call.constants += name_pair(label, name);
}

static void add_within(Machine *m, Operand *place, const Value *v) {
    if (v->kind == VALUE_OPERAND) {
        place->slot = v->slot;
        place->node = site_node(m->site)->inputs[v->slot];
        place->datum = m->frame.data[place->node];
        // A size is the same argument whether it is written in place or computed.
        if (place->datum.kind == DATUM_SCALAR && !place->datum.step)
            add_constant(m, place->label, place->datum.name);
        else
            VEC_PUSH(m->arena, m->call.operands, *place);
        return;
    }
    if (v->kind < VALUE_LIST) {
        add_constant(m, place->label, constant_name(m, v));
        m->call.counts_from_end |= v->kind == VALUE_INT && v->integer < 0 && place->parameter &&
                                   text_starts(place->parameter, "dim");
        return;
    }
    uint64_t label = place->label;
    add_constant(m, label, container_name(v));
    for (uint32_t i = 0; i < value_width(v); i++) {
        place->label = item_label(label, i);
        place->index = i;
        place->in_list = true;
        add_within(m, place, &v->items[i]);
    }
}

// Whether leaving the argument out would mean the same.
static bool goes_without_saying(const Param *param, const Value *v) {
    if (!param)
        return v->kind == VALUE_NONE;
    if (!param->has_default)
        return false;
    if (param->default_value.kind == VALUE_NONE && v->kind == VALUE_ENUM)
        return text_is(v->text, "strided");
    if (param->default_value.kind == VALUE_NONE && v->kind == VALUE_BOOL)
        return !v->integer && text_is(param->name, "pin_memory");
    return value_equal(&param->default_value, v);
}

static void add_argument(Machine *m, const Param *param, Str parameter, uint32_t position,
                         const Value *v) {
    if (v->kind != VALUE_OPERAND && goes_without_saying(param, v))
        return;
    Operand place;
    place.label = parameter_label(parameter, position);
    place.parameter = parameter;
    place.index = 0;
    place.shows = SHOWS_VALUES;
    place.in_list = place.written = false;
    place.leading = param ? param == m->call.op->params : false;
    add_within(m, &place, v);
}

static const Param *find_param(const Op *op, Str name) {
    int index = name ? op_param_index(op, name) : -1;
    return index < 0 ? NULL : &op->params[index];
}

void call_add(Machine *m, Str parameter, uint32_t position, const Value *v) {
    add_argument(m, find_param(m->call.op, parameter), parameter, position, v);
}

void call_add_tensor(Machine *m, Str parameter, bool in_list, uint32_t index, NodeId node,
                     const Tensor *tensor) {
    uint64_t label = parameter_label(parameter, 0);
    const Param *param = find_param(m->call.op, parameter);
    if (!tensor && in_list)
        add_constant(m, item_label(label, index), constant_name(m, &NONE_VALUE));
    else if (!tensor)
        call_add(m, parameter, 0, &NONE_VALUE);
    else
        VEC_PUSH(m->arena, m->call.operands,
                 (Operand){in_list ? item_label(label, index) : label, parameter, index, UINT32_MAX,
                           node, in_list, param && param == m->call.op->params, true,
                           datum_of_tensor(*tensor)});
}

void call_add_length(Machine *m, Str parameter, uint32_t length) {
    add_constant(m, parameter_label(parameter, 0),
                 container_name(&ITEMS_VALUE(VALUE_LIST, NULL, length)));
}

void call_add_node(Machine *m, uint32_t first) {
    const Call *call = site_node(m->site)->call;
    const Op *op = m->call.op;
    for (uint32_t i = 0; first + i < call->args.count; i++) {
        const Param *param = i < op->n_params ? &op->params[i] : NULL;
        add_argument(m, param, param ? param->name : NULL, i, &call->args.items[first + i]);
    }
    for (uint32_t i = 0; i < call->kwargs.count; i++)
        call_add(m, value_text(&call->kwargs.items[2 * i]), call->args.count + i,
                 &call->kwargs.items[2 * i + 1]);
}

Seen datum_see(Machine *m, const Datum *datum) {
    if (datum->kind == DATUM_SCALAR || datum->kind == DATUM_TUPLE)
        return (Seen){.name = datum->name, .step = datum->step};
    Held held = tensor_held(m, &datum->tensor);
    uint64_t name = held_name(m, held);
    if (datum->kind == DATUM_PARTS)
        return (Seen){.name = name_pair(name, datum->name)};
    return (Seen){.name = name, .held = held};
}
