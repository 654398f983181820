// Higher-order ops that wrap one call. Each runs as the copies and the direct call that it stands
// for, so that it has the same name as its lowered form.
#include "check/equiv/machine.h"

#include "ir/effects.h"

bool is_generator_wrapper(const Op *op) {
    return text_is(op->name, "higher_order.run_and_save_rng_state") ||
           text_is(op->name, "higher_order.run_with_rng_state");
}

Datum run_generator_wrapper(Machine *m) {
    const Node *node = site_node(m->site);
    bool replays = text_is(node->op->brief, "run_with_rng_state");
    const Value *op = value_at(&node->call->args, replays);
    if (!op || op->kind != VALUE_OP || (replays && node_operand_at(node, 0) == NO_NODE) ||
        op_has(op->op, OP_MUTATES) || !op_has(op->op, OP_KNOWN))
        return run_call(m);
    uint64_t generator = m->program->generator;
    if (replays) {
        uint64_t state = datum_see(m, &m->frame.data[node_operand_at(node, 0)]).name;
        if (!machine_recall(m, name_pair(SALT_GENERATOR, state), &generator))
            generator = state | 1;
    }
    call_begin(m, op->op);
    call_add_node(m, replays + 1);
    // Attention without dropout draws nothing.
    int dropout = op->op->cost == COST_ATTENTION ? op_param_index(op->op, "dropout_p") : -1;
    const Value *rate = dropout < 0 ? NULL : value_at(&node->call->args, replays + 1 + dropout);
    if (dropout >= 0 && !rate)
        rate = dict_get(&node->call->kwargs, "dropout_p");
    bool draws = dropout < 0 ? op_has(op->op, OP_RANDOM) : rate && value_number(rate, 1) != 0;
    const Step *step = call_run(m, draws ? generator : 0, false);
    if (replays)
        return call_result(m, step, step->key);
    call_advance(m, step);
    Datum tuple = tuple_new(m, step, 1, true),
          state = datum_of_tensor(tensor_opaque(m, generator, NULL));
    machine_first(m, name_pair(SALT_GENERATOR, datum_see(m, &state).name), generator);
    tuple_set(m, &tuple, &INT_VALUE(0), state);
    return tuple;
}

Datum run_with_effects(Machine *m) {
    const Node *node = site_node(m->site);
    const Op *op = node_wrapped_op(node);
    if (!op)
        return run_call(m);
    call_begin(m, op);
    call_add_node(m, 2);
    call_add(m, intern(m->ctx, "<token>"), 0, &node->call->args.items[0]);
    call_mark_writes(m);
    const Step *step = call_run(m, call_generator(m), true);
    call_advance(m, step);
    Datum tuple = tuple_new(m, step, 1, op->n_results == 1);
    tuple_set(m, &tuple, &INT_VALUE(0),
              datum_of_tensor(tensor_opaque(m, name_pair(SALT_TOKEN, step->key), step)));
    call_return_written(m, &tuple);
    return tuple;
}

// The keywords of an auto_functionalized_v2 node, by name.
typedef struct Described {
    const Node *node;
    Map keywords;
    Tensor *bases; // the copies
    const Value *base_list;
} Described;

static const Value *described(Machine *m, const Described *d, const char *prefix,
                              const char *field) {
    const char *name = arena_printf(m->arena, "%s_%s", prefix, field);
    uint32_t at = map_get(&d->keywords, MAP_KEY(pool_find(&m->ctx->strings, name, strlen(name))));
    return at == MAP_NONE ? NULL : &d->node->call->kwargs.items[2 * at + 1];
}

static void add_described(Machine *m, const Described *d, Str argument, bool in_list,
                          uint32_t item) {
    const char *prefix = in_list ? arena_printf(m->arena, "_%s_%u", argument, item)
                                 : arena_printf(m->arena, "_%s", argument);
    int64_t index = value_int(described(m, d, prefix, "base_index"), -1);
    const Value *base = index >= 0 && index < INT32_MAX ? value_at(d->base_list, index) : NULL;
    NodeId node = node_operand(d->node, base);
    Tensor view = node == NO_NODE ? (Tensor){0} : view_for_v2(m, &d->bases[index], prefix);
    call_add_tensor(m, argument, in_list, item, node, node == NO_NODE ? NULL : &view);
}

static void add_described_list(Machine *m, const Described *d, Str argument) {
    int64_t length =
        value_int(described(m, d, arena_printf(m->arena, "_%s", argument), "length"), -1);
    if (length < 0 || length > d->node->call->kwargs.count) {
        call_add(m, argument, 0, &NONE_VALUE);
        return;
    }
    call_add_length(m, argument, (uint32_t)length);
    for (uint32_t i = 0; i < length; i++)
        add_described(m, d, argument, true, i);
}

static V2Arguments bind_v2(Machine *m, Described *d) {
    const Value *kwargs = &d->node->call->kwargs;
    for (uint32_t i = 0; i < kwargs->count; i++)
        if (value_text(&kwargs->items[2 * i]))
            map_put(m->arena, &d->keywords, MAP_KEY(value_text(&kwargs->items[2 * i])), i);
    V2Arguments arguments = v2_arguments(m, d->node);
    for (uint32_t i = 0; i < arguments.count; i++) {
        const V2Argument *argument = &arguments.items[i];
        if (argument->value)
            call_add(m, argument->name, 0, argument->value);
        else if (argument->is_list)
            add_described_list(m, d, argument->name);
        else
            add_described(m, d, argument->name, false, 0);
    }
    return arguments;
}

static Step *run_wrapped(Machine *m) {
    const Op *op = m->call.op;
    bool has_effect = op_has(op, OP_HIGHER_ORDER) ? call_has_effect(m, op)
                                                  : op_has(op, OP_EFFECT | OP_COLLECTIVE);
    Step *step = call_run(m, call_generator(m), has_effect);
    call_advance(m, step);
    return step;
}

static Datum run_v2(Machine *m, const Writes *writes) {
    const Node *node = site_node(m->site);
    Described d = {node, .base_list = dict_get(&node->call->kwargs, "_all_bases")};
    uint32_t count = value_is_sequence(d.base_list) ? d.base_list->count : 0;
    d.bases = NEW(m->arena, Tensor, count);
    for (uint32_t i = 0; i < count; i++)
        if (d.base_list->items[i].kind == VALUE_OPERAND) {
            Tensor base = machine_tensor(m, d.base_list->items[i].slot);
            d.bases[i] = tensor_duplicate(m, &base);
        }
    V2Arguments arguments = bind_v2(m, &d);
    const Op *op = m->call.op;
    int64_t first = op->n_results > 1 ? op->n_results : 1;
    for (uint32_t i = 0; writes->count && i < count; i++)
        if (d.bases[i].buffer && d.base_list->items[i].slot == writes->items[0].slot)
            first = writes->items[0].result.integer - i;
    Datum tuple;
    uint32_t own = 0;
    if (!op_has(op, OP_HIGHER_ORDER) || !control_run(m, &arguments, &tuple, &own))
        tuple = tuple_new(m, run_wrapped(m), 0, first == 1);
    first = own ? own : first;
    for (uint32_t i = 0; i < count; i++)
        if (d.bases[i].buffer)
            tuple_set(m, &tuple, &INT_VALUE(first + i), datum_of_tensor(d.bases[i]));
    return tuple;
}

// Gives each operand that the wrapper clones a copy. Returns the write for each slot, or NULL.
static const Write **clone_operands(Machine *m, const Writes *writes) {
    const Write **by_slot = NEW(m->arena, const Write *, site_node(m->site)->n_inputs);
    for (uint32_t i = 0; i < writes->count; i++)
        by_slot[writes->items[i].slot] = &writes->items[i];
    for (uint32_t i = 0; i < m->call.operands.count; i++) {
        Operand *operand = &m->call.operands.items[i];
        operand->written = by_slot[operand->slot] && operand->datum.kind == DATUM_TENSOR;
        if (operand->written)
            operand->datum.tensor = tensor_duplicate(m, &operand->datum.tensor);
    }
    return by_slot;
}

static Datum run_v1(Machine *m, const Writes *writes) {
    call_add_node(m, 1);
    const Write **by_slot = clone_operands(m, writes);
    const Step *step = run_wrapped(m);
    Datum tuple = tuple_new(m, step, 0, step->op->schema && step->op->n_results <= 1);
    Datum list = {0};
    int64_t list_key = -1;
    for (uint32_t i = 0; i < m->call.operands.count; i++) {
        const Operand *operand = &m->call.operands.items[i];
        const Value *key = operand->written ? &by_slot[operand->slot]->result : NULL;
        if (key && value_is_sequence(key) && key->items[0].integer != list_key) {
            list_key = key->items[0].integer;
            list = tuple_new(m, step, 0, false);
            list.name = item_name(m, step->key, &key->items[0]);
            tuple_set(m, &tuple, &key->items[0], list);
        }
        if (key && value_is_sequence(key))
            tuple_set(m, &list, &key->items[1], operand->datum);
        else if (key)
            tuple_set(m, &tuple, key, operand->datum);
    }
    return tuple;
}

Datum run_auto_functionalized(Machine *m) {
    const Node *node = site_node(m->site);
    const Op *op = node_wrapped_op(node);
    if (!op)
        return run_call(m);
    Writes writes = node_functional_writes(m->arena, m->site.graph, m->site.node);
    call_begin(m, op);
    return node->op->code == OP_AUTO_FUNCTIONALIZED ? run_v1(m, &writes) : run_v2(m, &writes);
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

static void bind_launch(Machine *m, const Node *node) {
    const Value *keywords = &node->call->kwargs, *arguments = dict_get(keywords, "kwargs");
    call_begin(m, op_get(m->ctx, "higher_order.triton_kernel_wrapper_mutation"));
    m->call.constants = kernel_name(m, node);
    for (uint32_t i = 0; i < keywords->count; i++) {
        Str keyword = value_text(&keywords->items[2 * i]);
        const Value *v = &keywords->items[2 * i + 1];
        if (keyword && describes_launch(keyword) && !(v->kind == VALUE_DICT && !v->count))
            call_add(m, NULL, str_index(keyword), v);
    }
    for (uint32_t i = 0; i < arguments->count; i++)
        call_add(m, value_text(&arguments->items[2 * i]), UINT32_MAX - i,
                 &arguments->items[2 * i + 1]);
}

Datum run_kernel(Machine *m) {
    const Node *node = site_node(m->site);
    const Value *arguments = dict_get(&node->call->kwargs, "kwargs");
    if (!arguments || arguments->kind != VALUE_DICT)
        return run_call(m);
    bind_launch(m, node);
    Writes clones = node_functional_writes(m->arena, m->site.graph, m->site.node);
    clone_operands(m, &clones);
    signatures_mark_launch(m);
    const Step *step = call_run(m, 0, false);
    Datum results = tuple_new(m, step, 0, false);
    for (uint32_t i = 0; i < m->call.operands.count; i++) {
        const Operand *operand = &m->call.operands.items[i];
        if (operand->parameter && !operand->in_list)
            tuple_set(m, &results, &(Value){.kind = VALUE_STRING, .text = operand->parameter},
                      operand->datum);
    }
    return results;
}
