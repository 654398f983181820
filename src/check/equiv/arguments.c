// What the interpreter knows of each op, and the binding of a call's arguments to parameters.
#include "check/equiv/call.h"

#include "support/hash.h"

static uint64_t text_hash(const char *text) {
    return text ? hash_bytes(text, strlen(text)) : 0;
}

static uint64_t twin_hash(const Op *op) {
    const char *name = op->inplace_twin ? op->inplace_twin : op->name;
    const char *overload = strrchr(name, '.');
    if (op_has(op, OP_CUSTOM | OP_RESHAPES_IN_PLACE) || !overload || overload - name < 2 ||
        overload[-1] != '_' || overload[-2] == '_')
        overload = NULL;
    if (overload)
        return hash_pair(hash_bytes(name, (size_t)(overload - 1 - name)), text_hash(overload));
    overload = strrchr(name, '.');
    size_t packet = overload ? (size_t)(overload - name) : strlen(name);
    return hash_pair(hash_bytes(name, packet), text_hash(overload));
}

static bool is_either_twin(const Op *op, const char *packet) {
    size_t length = strlen(packet);
    return text_starts(op->packet, packet) &&
           (op->packet[length] == 0 || text_is(op->packet + length, "_"));
}

static Visibility op_visibility(const Op *op) {
    if (op_has(op, OP_READS_STORAGE) || strstr(op->name, "as_strided") ||
        text_starts(op->name, "inductor."))
        return VISIBLE_STORAGE;
    bool is_launch = op->code == OP_TRITON_MUTATION || op->code == OP_TRITON_FUNCTIONAL;
    return is_launch || op_has(op, OP_READS_STRIDES) ? VISIBLE_STRIDES : VISIBLE_VALUES;
}

static OpFacts find_op_facts(const Op *op) {
    bool known = op_has(op, OP_KNOWN);
    return (OpFacts){
        .hash = twin_hash(op) | 1,

        .is_assertion = known && op_has(op, OP_EFFECT) &&
                        (text_starts(op->brief, "_assert") || text_starts(op->brief, "_check") ||
                         text_starts(op->brief, "sym_constrain")),
        .commutes = (is_either_twin(op, "aten.add") || is_either_twin(op, "aten.mul")) &&
                    text_ends(op->name, ".Tensor"),
        .visible = op_visibility(op),
        .ignores_order = op->cost == COST_MATMUL || op->cost == COST_ADD_MATMUL ||
                         op_has(op, OP_REDUCTION) ||
                         (op_has(op, OP_FACTORY) && !text_ends(op->brief, "_like")),
        .fill = op_fill(op),
        .ignores_first = op_has(op, OP_FACTORY | OP_METADATA) || is_either_twin(op, "aten.fill") ||
                         is_either_twin(op, "aten.zero") || is_either_twin(op, "aten.copy") ||
                         is_either_twin(op, "aten._foreach_copy"),
    };
}

OpFacts *op_facts(Interpreter *in, const Op *op) {
    while (in->call->op_facts.count <= op->index)
        VEC_PUSH(in->arena, in->call->op_facts, (OpFacts){0});
    if (!in->call->op_facts.items[op->index].hash)
        in->call->op_facts.items[op->index] = find_op_facts(op);
    return &in->call->op_facts.items[op->index];
}

uint64_t parameter_label(Str parameter, uint32_t position) {
    return parameter ? 2 * (uint64_t)str_index(parameter) : 2 * (uint64_t)position + 1;
}

void call_begin(Interpreter *in, const Op *op) {
    in->call->op = op;
    in->call->constants = in->call->subgraphs = 0;
    in->call->counts_from_end = false;
    in->call->operands.count = 0;
}

// Sums make the order of the arguments irrelevant.
static void add_constant(Interpreter *in, uint64_t label, uint64_t hash) {
    in->call->constants += hash_pair(label, hash);
}

static void add_within(Interpreter *in, Operand *place, const Value *v) {
    if (v->kind == VALUE_OPERAND) {
        place->slot = v->slot;
        place->node = ref_node(in->site)->inputs[v->slot];
        place->val = in->frame.values[place->node];
        // A size is the same argument whether it is written in place or computed.
        if (place->val.kind == ABS_SCALAR && !place->val.record)
            add_constant(in, place->label, place->val.hash);
        else
            VEC_PUSH(in->arena, in->call->operands, *place);
        return;
    }
    if (v->kind < VALUE_LIST) {
        add_constant(in, place->label, constant_hash(v));
        in->call->counts_from_end |= v->kind == VALUE_INT && v->integer < 0 && place->parameter &&
                                     text_starts(place->parameter, "dim");
        return;
    }
    uint64_t label = place->label;
    add_constant(in, label, container_hash(v));
    for (uint32_t i = 0; i < value_width(v); i++) {
        place->label = hash_pair(label, i);
        place->index = i;
        place->in_list = true;
        add_within(in, place, &v->items[i]);
    }
}

// Whether leaving the argument out would mean the same.
static bool is_default(const Param *param, const Value *v) {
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

static void add_argument(Interpreter *in, const Param *param, Str parameter, uint32_t position,
                         const Value *v) {
    if (v->kind != VALUE_OPERAND && is_default(param, v))
        return;
    Operand place;
    place.label = parameter_label(parameter, position);
    place.parameter = parameter;
    place.index = 0;
    place.visible = VISIBLE_VALUES;
    place.in_list = place.written = false;
    place.leading = param ? param == in->call->op->params : false;
    add_within(in, &place, v);
}

static const Param *find_param(const Op *op, Str name) {
    int index = name ? op_param_index(op, name) : -1;
    return index < 0 ? NULL : &op->params[index];
}

void call_add(Interpreter *in, Str parameter, uint32_t position, const Value *v) {
    add_argument(in, find_param(in->call->op, parameter), parameter, position, v);
}

void call_add_views(Interpreter *in, const CallArgument *argument, uint32_t position,
                    const AbsTensor *views) {
    uint64_t label = parameter_label(argument->name, position);
    const Param *param = find_param(in->call->op, argument->name);
    bool is_list = argument->is_list, leading = param && param == in->call->op->params;
    if (is_list)
        add_constant(in, label, container_hash(&ITEMS_VALUE(VALUE_LIST, NULL, argument->n_views)));
    for (uint32_t i = 0; i < argument->n_views; i++) {
        NodeId base = node_operand(ref_node(in->site), argument->views[i].base);
        if (base != NO_NODE)
            VEC_PUSH(in->arena, in->call->operands,
                     (Operand){is_list ? hash_pair(label, i) : label, argument->name, i, UINT32_MAX,
                               base, is_list, .written = true, leading, tensor_as_value(views[i])});
        else if (is_list)
            add_constant(in, hash_pair(label, i), constant_hash(&NONE_VALUE));
        else
            call_add(in, argument->name, position, &NONE_VALUE);
    }
}

void call_add_node(Interpreter *in, uint32_t first) {
    const Call *call = ref_node(in->site)->call;
    const Op *op = in->call->op;
    for (uint32_t i = 0; first + i < call->args.count; i++) {
        const Param *param = i < op->n_params ? &op->params[i] : NULL;
        add_argument(in, param, param ? param->name : NULL, i, &call->args.items[first + i]);
    }
    for (uint32_t i = 0; i < call->kwargs.count; i++)
        call_add(in, value_text(&call->kwargs.items[2 * i]), call->args.count + i,
                 &call->kwargs.items[2 * i + 1]);
}

void call_mark_writes(Interpreter *in) {
    Writes writes = node_writes(in->arena, in->site.graph, in->site.node);
    if (!writes.count)
        return;
    bool *written = NEW(in->arena, bool, ref_node(in->site)->n_inputs);
    for (uint32_t i = 0; i < writes.count; i++)
        written[writes.items[i].slot] = true;
    for (uint32_t i = 0; i < in->call->operands.count; i++)
        in->call->operands.items[i].written = written[in->call->operands.items[i].slot];
}
