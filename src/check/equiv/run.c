#include "check/equiv/run.h"

// Whether a subgraph of the running node has an effect, or addresses the storage of an operand.
static bool any_subgraph(Interpreter *in, bool addresses) {
    const Node *node = ref_node(in->site);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const Graph *g = in->site.graph->nodes[node->inputs[slot]].detail->subgraph;
        if (g && (addresses ? subgraph_body(in, g)->addresses : subgraph_body(in, g)->has_effect))
            return true;
    }
    return false;
}

bool call_has_effect(Interpreter *in, const Op *op) {
    return op_has(op, OP_EFFECT | OP_COLLECTIVE | OP_RESHAPES_IN_PLACE) || !op_has(op, OP_KNOWN) ||
           (op_has(op, OP_HIGHER_ORDER) && any_subgraph(in, false));
}

AbsValue run_call(Interpreter *in) {
    const Op *op = ref_node(in->site)->op;
    if (!op_has(op, OP_KNOWN) && signatures_bind(in))
        return call_result(in, call_run(in, false));
    call_begin(in, op);
    call_add_node(in, 0);
    call_mark_writes(in);
    bool addresses = op_has(op, OP_HIGHER_ORDER) && any_subgraph(in, true);
    for (uint32_t i = 0; addresses && i < in->call->operands.count; i++)
        in->call->operands.items[i].visible = VISIBLE_STORAGE;
    return call_result(in, call_run(in, call_has_effect(in, op)));
}

// Until it is waited for, a collective's result holds something else.
static AbsValue run_wait(Interpreter *in) {
    AbsTensor tensor = operand_tensor(in, 0);
    if (tensor.storage->pending) {
        call_begin(in, ref_node(in->site)->op);
        call_add_node(in, 0);
        const CallRecord *record = call_run(in, false);
        tensor.storage->pending = NULL;
        tensor_write(in->mem, &tensor, elements_atom(in->mem, record->key, tensor.meta, record),
                     true);
    }
    return tensor_as_value(tensor);
}

static AbsValue run_getitem(Interpreter *in) {
    const AbsValue *whole = &in->frame.values[ref_node(in->site)->inputs[0]];
    if (whole->kind == ABS_TENSOR)
        return run_indexing(in);
    if (whole->kind == ABS_SCALAR || ref_node(in->site)->n_inputs > 1)
        return run_call(in);
    return whole->kind == ABS_TUPLE ? tuple_item(in, whole) : run_part(in);
}

static AbsValue run_node(Interpreter *in, const Node *node) {
    const Op *op = node->op;
    switch (op->code) {
    case OP_ATTR:
        if (node->detail->subgraph)
            return (AbsValue){ABS_SCALAR, subgraph_body(in, node->detail->subgraph)->hash};
        return load_attr(in);
    case OP_GETITEM:
        return run_getitem(in);
    case OP_COPY:
    case OP_COPY_:
        return run_copy(in);
    case OP_TRITON_FUNCTIONAL:
    case OP_TRITON_MUTATION:
        return run_kernel(in);
    case OP_AUTO_FUNCTIONALIZED:
    case OP_AUTO_FUNCTIONALIZED_V2:
        return run_auto_functionalized(in);
    case OP_WITH_EFFECTS:
        return run_with_effects(in);
    case OP_WAIT:
        return run_wait(in);
    default:
        break;
    }
    if (op_is_scatter(op))
        return run_scatter(in);
    if ((op_has(op, OP_IS_VIEW) || op->code == OP_RESHAPE) && node_operand_at(node, 0) != NO_NODE)
        return run_view(in);
    if (!op_has(op, OP_HIGHER_ORDER))
        return run_possible_copy(in);
    bool replays = text_is(op->brief, "run_with_rng_state");
    bool saves = text_is(op->brief, "run_and_save_rng_state");
    return replays || saves ? run_generator_wrapper(in, replays) : run_higher_order(in);
}

// By node: whether it cannot run before the backward.
static bool *find_backward(const Interpreter *in, Arena *arena, const Graph *g) {
    bool *backward = NEW(arena, bool, g->count);
    for (NodeId id = 0; g->kind == GRAPH_JOINT && in_original(in) && id < g->count; id++) {
        const Node *node = &g->nodes[id];
        backward[id] =
            id < g->n_inputs ? input_is_backward(node) : node->tag == TAG_MUST_BE_BACKWARD;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            backward[id] |= backward[node->inputs[slot]];
    }
    return backward;
}

// Tensors within a nested output must be compared too, so they count as having escaped.
static void escape_within(Interpreter *in, const Node *output, const Value *v) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (v->items[i].kind == VALUE_OPERAND)
            VEC_PUSH(in->arena, in->program->escaped, argument_value(in, output, &v->items[i]));
        else
            escape_within(in, output, &v->items[i]);
}

AbsValue *run_graph(Interpreter *in, const Graph *g, const AbsValue *inputs) {
    Arena *scratch = arena_new(in->arena);
    in->frame.values = NEW_RAW(scratch, AbsValue, g->count);
    in->frame.indexed = NEW(scratch, bool, g->count);
    const bool *backward = find_backward(in, scratch, g), all_backward = in->mem->in_backward;
    for (NodeId id = 0; id < g->count; id++)
        if (id < g->n_inputs)
            in->frame.values[id] = inputs[id];
        else if (g->nodes[id].op->code == OP_GETITEM)
            in->frame.indexed[g->nodes[id].inputs[0]] = true;
    for (NodeId id = 0; id + 1 < g->count; id++) {
        const Node *node = &g->nodes[id];
        in->site = (NodeRef){g, id};
        in->mem->in_backward =
            all_backward || backward[id] || (node->tag == TAG_BACKWARD && g->kind == GRAPH_JOINT);
        if (in->mem->budget < 0)
            return NULL;
        if (id >= g->n_inputs)
            in->frame.values[id] = run_node(in, node);
        if (node->type->kind == TYPE_INT)
            check_annotated_int(in, &in->frame.values[id]);
    }
    in->mem->in_backward = all_backward;
    const Node *output = graph_output(g);
    AbsValue *outputs = NEW_RAW(in->arena, AbsValue, graph_n_outputs(g));
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        outputs[i] = argument_value(in, output, &output->call->args.items[i]);
        escape_within(in, output, &output->call->args.items[i]);
    }
    arena_free(scratch);
    return outputs;
}
