// Higher-order ops that wrap one call. Each runs as the copies and the direct call that it stands
// for, so that it has the same name as its lowered form.
#include "check/equiv/interpreter.h"

#include "ir/effects.h"

bool is_generator_wrapper(const Op *op) {
    return text_is(op->name, "higher_order.run_and_save_rng_state") ||
           text_is(op->name, "higher_order.run_with_rng_state");
}

AbsValue run_generator_wrapper(Interpreter *in) {
    const Node *node = ref_node(in->site);
    bool replays = text_is(node->op->brief, "run_with_rng_state");
    const Value *op = value_at(&node->call->args, replays);
    if (!op || op->kind != VALUE_OP || (replays && node_operand_at(node, 0) == NO_NODE) ||
        op_has(op->op, OP_MUTATES) || !op_has(op->op, OP_KNOWN))
        return run_call(in);
    uint64_t generator = in->program->generator;
    if (replays) {
        uint64_t state = value_read(in, &in->frame.values[node_operand_at(node, 0)]).hash;
        if (!memo_recall(in, hash_pair(SALT_GENERATOR, state), &generator))
            generator = state | 1;
    }
    call_begin(in, op->op);
    call_add_node(in, replays + 1);
    // Attention without dropout draws nothing.
    int dropout = op->op->cost == COST_ATTENTION ? op_param_index(op->op, "dropout_p") : -1;
    const Value *rate = dropout < 0 ? NULL : value_at(&node->call->args, replays + 1 + dropout);
    if (dropout >= 0 && !rate)
        rate = dict_get(&node->call->kwargs, "dropout_p");
    bool draws = dropout < 0 ? op_has(op->op, OP_RANDOM) : rate && value_number(rate, 1) != 0;
    const CallRecord *record = call_run(in, draws ? generator : 0, false);
    if (replays)
        return call_result(in, record, record->key);
    call_advance(in, record);
    AbsValue tuple = tuple_new(in, record, 1, true),
             state = tensor_as_value(tensor_of_unknown_sizes(in, generator, NULL));
    memo_first(in, hash_pair(SALT_GENERATOR, value_read(in, &state).hash), generator);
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
    const CallRecord *record = call_run(in, call_generator(in), true);
    call_advance(in, record);
    AbsValue tuple = tuple_new(in, record, 1, op->n_results == 1);
    tuple_set(
        in, &tuple, &INT_VALUE(0),
        tensor_as_value(tensor_of_unknown_sizes(in, hash_pair(SALT_TOKEN, record->key), record)));
    call_return_written(in, &tuple);
    return tuple;
}

// The keywords of an auto_functionalized_v2 node, by name.
typedef struct Described {
    const Node *node;
    Map keywords;
    AbsTensor *bases; // the copies
    const Value *base_list;
} Described;

static const Value *described(Interpreter *in, const Described *d, const char *prefix,
                              const char *field) {
    const char *name = arena_printf(in->arena, "%s_%s", prefix, field);
    uint32_t at = map_get(&d->keywords, MAP_KEY(pool_find(&in->ctx->strings, name, strlen(name))));
    return at == MAP_NONE ? NULL : &d->node->call->kwargs.items[2 * at + 1];
}

static void add_described(Interpreter *in, const Described *d, Str argument, bool in_list,
                          uint32_t item) {
    const char *prefix = in_list ? arena_printf(in->arena, "_%s_%u", argument, item)
                                 : arena_printf(in->arena, "_%s", argument);
    int64_t index = value_int(described(in, d, prefix, "base_index"), -1);
    const Value *base = index >= 0 && index < INT32_MAX ? value_at(d->base_list, index) : NULL;
    NodeId node = node_operand(d->node, base);
    AbsTensor view = node == NO_NODE ? (AbsTensor){0} : view_for_v2(in, &d->bases[index], prefix);
    call_add_tensor(in, argument, in_list, item, node, node == NO_NODE ? NULL : &view);
}

static void add_described_list(Interpreter *in, const Described *d, Str argument) {
    int64_t length =
        value_int(described(in, d, arena_printf(in->arena, "_%s", argument), "length"), -1);
    if (length < 0 || length > d->node->call->kwargs.count) {
        call_add(in, argument, 0, &NONE_VALUE);
        return;
    }
    call_add_length(in, argument, (uint32_t)length);
    for (uint32_t i = 0; i < length; i++)
        add_described(in, d, argument, true, i);
}

static V2Arguments bind_v2(Interpreter *in, Described *d) {
    const Value *kwargs = &d->node->call->kwargs;
    for (uint32_t i = 0; i < kwargs->count; i++)
        if (value_text(&kwargs->items[2 * i]))
            map_put(in->arena, &d->keywords, MAP_KEY(value_text(&kwargs->items[2 * i])), i);
    V2Arguments arguments = v2_arguments(in, d->node);
    for (uint32_t i = 0; i < arguments.count; i++) {
        const V2Argument *argument = &arguments.items[i];
        if (argument->value)
            call_add(in, argument->name, 0, argument->value);
        else if (argument->is_list)
            add_described_list(in, d, argument->name);
        else
            add_described(in, d, argument->name, false, 0);
    }
    return arguments;
}

static CallRecord *run_wrapped(Interpreter *in) {
    const Op *op = in->call.op;
    bool has_effect = op_has(op, OP_HIGHER_ORDER) ? call_has_effect(in, op)
                                                  : op_has(op, OP_EFFECT | OP_COLLECTIVE);
    CallRecord *record = call_run(in, call_generator(in), has_effect);
    call_advance(in, record);
    return record;
}

static AbsValue run_v2(Interpreter *in, const Writes *writes) {
    const Node *node = ref_node(in->site);
    Described d = {node, .base_list = dict_get(&node->call->kwargs, "_all_bases")};
    uint32_t count = value_is_sequence(d.base_list) ? d.base_list->count : 0;
    d.bases = NEW(in->arena, AbsTensor, count);
    for (uint32_t i = 0; i < count; i++)
        if (d.base_list->items[i].kind == VALUE_OPERAND) {
            AbsTensor base = operand_tensor(in, d.base_list->items[i].slot);
            d.bases[i] = tensor_duplicate(in, &base);
        }
    V2Arguments arguments = bind_v2(in, &d);
    const Op *op = in->call.op;
    int64_t first = op->n_results > 1 ? op->n_results : 1;
    for (uint32_t i = 0; writes->count && i < count; i++)
        if (d.bases[i].storage && d.base_list->items[i].slot == writes->items[0].slot)
            first = writes->items[0].result.integer - i;
    AbsValue tuple;
    uint32_t own = 0;
    if (!op_has(op, OP_HIGHER_ORDER) || !control_run(in, &arguments, &tuple, &own))
        tuple = tuple_new(in, run_wrapped(in), 0, first == 1);
    first = own ? own : first;
    for (uint32_t i = 0; i < count; i++)
        if (d.bases[i].storage)
            tuple_set(in, &tuple, &INT_VALUE(first + i), tensor_as_value(d.bases[i]));
    return tuple;
}

// Gives each operand that the wrapper clones a copy. Returns the write for each slot, or NULL.
static const Write **clone_operands(Interpreter *in, const Writes *writes) {
    const Write **by_slot = NEW(in->arena, const Write *, ref_node(in->site)->n_inputs);
    for (uint32_t i = 0; i < writes->count; i++)
        by_slot[writes->items[i].slot] = &writes->items[i];
    for (uint32_t i = 0; i < in->call.operands.count; i++) {
        Operand *operand = &in->call.operands.items[i];
        operand->written = by_slot[operand->slot] && operand->val.kind == ABS_TENSOR;
        if (operand->written)
            operand->val.tensor = tensor_duplicate(in, &operand->val.tensor);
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
    for (uint32_t i = 0; i < in->call.operands.count; i++) {
        const Operand *operand = &in->call.operands.items[i];
        const Value *key = operand->written ? &by_slot[operand->slot]->result : NULL;
        if (key && value_is_sequence(key) && key->items[0].integer != list_key) {
            list_key = key->items[0].integer;
            list = tuple_new(in, record, 0, false);
            list.hash = item_hash(in, record->key, &key->items[0]);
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

static bool describes_launch(Str keyword) {
    static const char *const bookkeeping[] = {"kernel_idx",   "constant_args_idx", "kwargs",
                                              "writes",       "tensors_to_clone",  "tensor_bases",
                                              "launch_kwargs"};
    for (uint32_t i = 0; i < COUNT_OF(bookkeeping); i++)
        if (text_is(keyword, bookkeeping[i]))
            return false;
    return true;
}

static void bind_launch(Interpreter *in, const Node *node) {
    const Value *keywords = &node->call->kwargs, *arguments = dict_get(keywords, "kwargs");
    call_begin(in, op_get(in->ctx, "higher_order.triton_kernel_wrapper_mutation"));
    in->call.constants = kernel_hash(in, node);
    for (uint32_t i = 0; i < keywords->count; i++) {
        Str keyword = value_text(&keywords->items[2 * i]);
        const Value *v = &keywords->items[2 * i + 1];
        if (keyword && describes_launch(keyword) && !(v->kind == VALUE_DICT && !v->count))
            call_add(in, NULL, str_index(keyword), v);
    }
    for (uint32_t i = 0; i < arguments->count; i++)
        call_add(in, value_text(&arguments->items[2 * i]), UINT32_MAX - i,
                 &arguments->items[2 * i + 1]);
}

AbsValue run_kernel(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Value *arguments = dict_get(&node->call->kwargs, "kwargs");
    if (!arguments || arguments->kind != VALUE_DICT)
        return run_call(in);
    bind_launch(in, node);
    Writes clones = node_functional_writes(in->arena, in->site.graph, in->site.node);
    clone_operands(in, &clones);
    signatures_mark_launch(in);
    const CallRecord *record = call_run(in, 0, false);
    AbsValue results = tuple_new(in, record, 0, false);
    for (uint32_t i = 0; i < in->call.operands.count; i++) {
        const Operand *operand = &in->call.operands.items[i];
        if (operand->parameter && !operand->in_list)
            tuple_set(in, &results, &(Value){.kind = VALUE_STRING, .text = operand->parameter},
                      operand->val);
    }
    return results;
}
