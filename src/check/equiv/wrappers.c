// Higher-order ops that wrap one call. Each runs as the copies and the direct call that it stands
// for, so that it has the same hash as its lowered form.
#include "check/equiv/run.h"

AbsValue run_generator_wrapper(Interpreter *in, bool replays) {
    const Node *node = ref_node(in->site);
    const Value *op = value_at(&node->call->args, replays);
    if (!op || op->kind != VALUE_OP || (replays && node_operand_at(node, 0) == NO_NODE) ||
        op_has(op->op, OP_MUTATES) || !op_has(op->op, OP_KNOWN))
        return run_call(in);
    uint64_t generator = in->program->generator;
    if (replays) {
        uint64_t state = value_read(in, &in->frame.values[node_operand_at(node, 0)]).hash;
        generator = first_number(in, hash_pair(SALT_GENERATOR, state), state | 1);
    }
    call_begin(in, op->op);
    call_add_node(in, replays + 1);
    // Attention without dropout draws nothing.
    int dropout = op->op->cost == COST_ATTENTION ? op_param_index(op->op, "dropout_p") : -1;
    const Value *rate = dropout < 0 ? NULL : value_at(&node->call->args, replays + 1 + dropout);
    if (dropout >= 0 && !rate)
        rate = dict_get(&node->call->kwargs, "dropout_p");
    bool draws = dropout < 0 ? op_has(op->op, OP_RANDOM) : rate && value_number(rate, 1) != 0;
    const CallRecord *record = call_run_seeded(in, draws ? generator : 0, false);
    if (replays)
        return call_result(in, record);
    call_advance(in, record);
    AbsValue tuple = tuple_new(in, record, 1, true),
             state = tensor_as_value(tensor_token(in->mem, generator, NULL));
    first_number(in, hash_pair(SALT_GENERATOR, value_read(in, &state).hash), generator);
    tuple_set(in, &tuple, &INT_VALUE(0), state);
    return tuple;
}

AbsValue run_with_effects(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Op *op = node_wrapped_op(node);
    if (!op)
        return run_call(in);
    call_begin(in, op);
    call_add_node(in, 2);
    call_add(in, intern(in->ctx, "<token>"), 0, &node->call->args.items[0]);
    call_mark_writes(in);
    const CallRecord *record = call_run(in, true);
    AbsValue tuple = tuple_new(in, record, 1, op->n_results == 1);
    tuple_set(in, &tuple, &INT_VALUE(0),
              tensor_as_value(tensor_token(in->mem, hash_pair(SALT_TOKEN, record->key), record)));
    call_return_written(in, &tuple);
    return tuple;
}

static CallRecord *run_wrapped(Interpreter *in) {
    const Op *op = in->call->op;
    bool has_effect = op_has(op, OP_HIGHER_ORDER) ? call_has_effect(in, op)
                                                  : op_has(op, OP_EFFECT | OP_COLLECTIVE);
    return call_run(in, has_effect);
}

static void add_v2_argument(Interpreter *in, const CallArgument *argument, uint32_t position,
                            const AbsTensor *clones) {
    AbsTensor *views = NEW(in->arena, AbsTensor, argument->n_views);
    for (uint32_t i = 0; i < argument->n_views; i++)
        if (argument->views[i].base)
            views[i] = view_of_base(in, &clones[argument->views[i].index], &argument->views[i]);
    if (argument->value)
        call_add(in, argument->name, position, argument->value);
    else
        call_add_views(in, argument, position, views);
}

static AbsValue run_v2(Interpreter *in, const Writes *writes) {
    const Node *node = ref_node(in->site);
    DecodedCall call = call_decode(in->arena, in->ctx, node);
    uint32_t count = call.bases->count;
    AbsTensor *clones = NEW(in->arena, AbsTensor, count);
    for (uint32_t i = 0; i < count; i++)
        if (call.bases->items[i].kind == VALUE_OPERAND) {
            AbsTensor base = operand_tensor(in, call.bases->items[i].slot);
            clones[i] = tensor_duplicate(in->mem, &base);
        }
    const Op *op = call.callee;
    if (op_has(op, OP_HIGHER_ORDER))
        call.arguments = control_flatten(in, &call.arguments);
    for (uint32_t i = 0; i < call.arguments.count; i++)
        add_v2_argument(in, &call.arguments.items[i], i, clones);
    int64_t first = op->n_results > 1 ? op->n_results : 1;
    for (uint32_t i = 0; writes->count && i < count; i++)
        if (clones[i].storage && call.bases->items[i].slot == writes->items[0].slot)
            first = writes->items[0].result.integer - i;
    AbsValue tuple;
    uint32_t own = 0;
    if (!op_has(op, OP_HIGHER_ORDER) || !control_run(in, &call.arguments, &tuple, &own))
        tuple = tuple_new(in, run_wrapped(in), 0, first == 1);
    first = own ? own : first;
    for (uint32_t i = 0; i < count; i++)
        if (clones[i].storage)
            tuple_set(in, &tuple, &INT_VALUE(first + i), tensor_as_value(clones[i]));
    return tuple;
}

// Gives each operand that the wrapper clones a copy. Returns the write for each slot, or NULL.
static const Write **clone_operands(Interpreter *in, const Writes *writes) {
    const Write **by_slot = NEW(in->arena, const Write *, ref_node(in->site)->n_inputs);
    for (uint32_t i = 0; i < writes->count; i++)
        by_slot[writes->items[i].slot] = &writes->items[i];
    for (uint32_t i = 0; i < in->call->operands.count; i++) {
        Operand *operand = &in->call->operands.items[i];
        operand->written = by_slot[operand->slot] && operand->val.kind == ABS_TENSOR;
        if (operand->written)
            operand->val.tensor = tensor_duplicate(in->mem, &operand->val.tensor);
    }
    return by_slot;
}

static AbsValue run_v1(Interpreter *in, const Writes *writes) {
    call_add_node(in, 1);
    const Write **by_slot = clone_operands(in, writes);
    const CallRecord *record = run_wrapped(in);
    AbsValue tuple = tuple_new(in, record, 0, record->op->schema && record->op->n_results <= 1);
    AbsValue list = {0};
    int64_t list_key = -1;
    for (uint32_t i = 0; i < in->call->operands.count; i++) {
        const Operand *operand = &in->call->operands.items[i];
        const Value *key = operand->written ? &by_slot[operand->slot]->result : NULL;
        if (key && value_is_sequence(key) && key->items[0].integer != list_key) {
            list_key = key->items[0].integer;
            list = tuple_new(in, record, 0, false);
            list.hash = item_hash(record->key, &key->items[0]);
            tuple_set(in, &tuple, &key->items[0], list);
        }
        if (key && value_is_sequence(key))
            tuple_set(in, &list, &key->items[1], operand->val);
        else if (key)
            tuple_set(in, &tuple, key, operand->val);
    }
    return tuple;
}

AbsValue run_auto_functionalized(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Op *op = node_wrapped_op(node);
    if (!op)
        return run_call(in);
    Writes writes = node_functional_writes(in->arena, in->site.graph, in->site.node);
    call_begin(in, op);
    return node->op->code == OP_AUTO_FUNCTIONALIZED ? run_v1(in, &writes) : run_v2(in, &writes);
}

static void bind_launch(Interpreter *in, const Node *node) {
    const Value *keywords = &node->call->kwargs, *arguments = launch_arguments(node);
    call_begin(in, op_get(in->ctx, "higher_order.triton_kernel_wrapper_mutation"));
    in->call->constants = kernel_hash(in, node);
    for (uint32_t i = 0; i < keywords->count; i++) {
        Str keyword = value_text(&keywords->items[2 * i]);
        const Value *v = &keywords->items[2 * i + 1];
        bool matters =
            launch_field(keyword) == LAUNCH_GRIDS || launch_field(keyword) == LAUNCH_OTHER;
        if (keyword && matters && !(v->kind == VALUE_DICT && !v->count))
            call_add(in, NULL, str_index(keyword), v);
    }
    for (uint32_t i = 0; i < arguments->count; i++)
        call_add(in, value_text(&arguments->items[2 * i]), UINT32_MAX - i,
                 &arguments->items[2 * i + 1]);
}

AbsValue run_kernel(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Value *arguments = launch_get(node, LAUNCH_ARGUMENTS);
    if (!arguments || arguments->kind != VALUE_DICT)
        return run_call(in);
    bind_launch(in, node);
    Writes clones = node_functional_writes(in->arena, in->site.graph, in->site.node);
    clone_operands(in, &clones);
    signatures_mark_launch(in);
    const CallRecord *record = call_run_seeded(in, 0, false);
    AbsValue results = tuple_new(in, record, 0, false);
    for (uint32_t i = 0; i < in->call->operands.count; i++) {
        const Operand *operand = &in->call->operands.items[i];
        if (operand->parameter && !operand->in_list)
            tuple_set(in, &results, &(Value){.kind = VALUE_STRING, .text = operand->parameter},
                      operand->val);
    }
    return results;
}
