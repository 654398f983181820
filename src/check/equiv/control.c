// Calls of subgraphs: cond, while_loop, invoke_subgraph and their kin. A direct call is bound under
// the names that auto_functionalized_v2 gives its arguments, so both forms of a call have one hash.
#include "check/equiv/run.h"

typedef enum ControlKind {
    RUNS_ONE,     // one of its subgraphs, once
    RUNS_LOOP,    // its last subgraph, on its own results
    RUNS_STACKED, // the same, but it returns new tensors
} ControlKind;

// The subgraphs' inputs are the items of `lists`, which are named "operand0", "operand1".
typedef struct ControlOp {
    const char *op;
    ControlKind runs;
    const char *fixed[3], *lists[3];
} ControlOp;

static const ControlOp *control_of(const Op *op) {
    static const ControlOp table[] = {
        {"cond", RUNS_ONE, {"pred", "true_fn", "false_fn"}, {"operand"}},
        {"switch", RUNS_ONE, {"index", "branch"}, {"operand"}},
        {"invoke_subgraph", RUNS_ONE, {"subgraph", "identifier"}, {"arg"}},
        {"while_loop", RUNS_LOOP, {"cond_fn", "body_fn"}, {"carried_input", "additional_input"}},
        {"while_loop_stack_output",
         RUNS_STACKED,
         {"cond_fn", "body_fn"},
         {"carried_input", "additional_input"}},
        {"scan", RUNS_LOOP, {"combine_fn"}, {"init", "xs", "additional_input"}},
        {"map_impl", RUNS_STACKED, {"f"}, {"xs", "additional_input"}},
        {"wrap_with_set_grad_enabled", RUNS_ONE, {"enabled", "subgraph"}, {"arg"}},
        {NULL, RUNS_ONE, {"subgraph"}, {"arg"}},
    };
    const ControlOp *row = table;
    while (row->op && !text_is(op->brief, row->op))
        row++;
    return row;
}

static const Graph *subgraph_at(const Interpreter *in, const Value *v) {
    NodeId attr = node_operand(ref_node(in->site), v);
    return attr == NO_NODE ? NULL : in->site.graph->nodes[attr].detail->subgraph;
}

static Str item_parameter(Interpreter *in, const char *list, uint32_t index) {
    const char *suffix = text_is(list, "branch") ? "_fn" : "";
    return intern(in->ctx, arena_printf(in->arena, "%s%u%s", list, index, suffix));
}

static void name_items(Interpreter *in, CallArguments *named, const char *list, const Value *items,
                       uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        VEC_PUSH(in->arena, *named, (CallArgument){item_parameter(in, list, i), &items[i]});
}

static CallArguments name_arguments(Interpreter *in, const ControlOp *control, const Call *call) {
    CallArguments named = {0};
    const Value *v = call->args.items;
    uint32_t at = 0, count = call->args.count;
    for (; at < count && at < COUNT_OF(control->fixed) && control->fixed[at]; at++)
        if (value_is_sequence(&v[at]))
            name_items(in, &named, control->fixed[at], v[at].items, v[at].count);
        else
            VEC_PUSH(in->arena, named, (CallArgument){intern(in->ctx, control->fixed[at]), &v[at]});
    for (uint32_t i = 0; at < count && i < COUNT_OF(control->lists) && control->lists[i]; i++) {
        bool spread = !value_is_sequence(&v[at]);
        name_items(in, &named, control->lists[i], spread ? &v[at] : v[at].items,
                   spread ? count - at : v[at].count);
        at = spread ? count : at + 1;
    }
    if (at < count)
        name_items(in, &named, "", &v[at], count - at);
    for (uint32_t i = 0; i < call->kwargs.count; i++)
        VEC_PUSH(
            in->arena, named,
            (CallArgument){value_text(&call->kwargs.items[2 * i]), &call->kwargs.items[2 * i + 1]});
    return named;
}

// What a subgraph's input is given.
typedef struct BodyInput {
    const Value *value; // NULL if it is a view that the wrapper describes
    Operand *operand;   // NULL unless it is a tensor
} BodyInput;

typedef struct ControlCall {
    ControlKind runs;
    VEC(const Graph *) subgraphs;
    VEC(BodyInput) inputs;
} ControlCall;

// False unless every subgraph takes just the items of the lists.
static bool match_inputs(Interpreter *in, const CallArguments *arguments, ControlCall *flow) {
    const ControlOp *control = control_of(in->call->op);
    Map positions = {0}, tensors = {0};
    for (uint32_t i = 0; i < arguments->count; i++) {
        map_put(in->arena, &positions, MAP_KEY(arguments->items[i].name), i);
        const Graph *subgraph = subgraph_at(in, arguments->items[i].value);
        if (subgraph)
            VEC_PUSH(in->arena, flow->subgraphs, subgraph);
    }
    Operand *operands = in->call->operands.items;
    for (uint32_t i = 0; i < in->call->operands.count; i++)
        if (operands[i].val.kind == ABS_TENSOR)
            map_put(in->arena, &tensors, MAP_KEY(operands[i].parameter), i);
    for (uint32_t list = 0; list < COUNT_OF(control->lists) && control->lists[list]; list++)
        for (uint32_t i = 0;; i++) {
            uint64_t hash = MAP_KEY(item_parameter(in, control->lists[list], i));
            uint32_t at = map_get(&positions, hash), tensor = map_get(&tensors, hash);
            if (at == MAP_NONE)
                break;
            const Value *value = arguments->items[at].value;
            if (value ? value_width(value) != 0 : tensor == MAP_NONE)
                return false;
            VEC_PUSH(in->arena, flow->inputs,
                     (BodyInput){value, tensor == MAP_NONE ? NULL : &operands[tensor]});
        }
    flow->runs = control->runs;
    for (uint32_t i = 0; i < flow->subgraphs.count; i++)
        if (flow->subgraphs.items[i]->n_inputs != flow->inputs.count)
            return false;
    return flow->subgraphs.count;
}

// Without types inside, the annotations of the call's own results say more than running it would.
static bool has_plain_outputs(const Graph *g) {
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        NodeId output = graph_output_node(g, i);
        if (output == NO_NODE ? value_width(&graph_output(g)->call->args.items[i]) != 0
                              : g->nodes[output].type->kind == TYPE_UNKNOWN)
            return false;
    }
    return !g->single_output;
}

static AbsValue run_in_place(Interpreter *in, const ControlCall *flow) {
    const Graph *body = flow->subgraphs.items[0];
    CallRecord *record = NEW(in->arena, CallRecord, 1);
    *record = (CallRecord){
        .site = in->site, .op = in->call->op, .op_hash = op_facts(in, in->call->op)->hash};
    AbsValue *given = NEW_RAW(in->arena, AbsValue, body->n_inputs + 1);
    for (uint32_t i = 0; i < body->n_inputs; i++) {
        const BodyInput *input = &flow->inputs.items[i];
        given[i] = input->operand ? input->operand->val
                                  : argument_value(in, ref_node(in->site), input->value);
    }
    const AbsValue *outputs = subgraph_run(in, body, given);
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        record->key = hash_pair(record->key, value_read(in, &outputs[i]).hash);
    AbsValue tuple = tuple_new(in, record, 0, false);
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        tuple_set(in, &tuple, &INT_VALUE(i), outputs[i]);
    return tuple;
}

// A subgraph was hashed for inputs that lie apart, each at the start of its storage. Where that
// does not hold, two with one hash may still differ, so a stricter hash counts too.
static void expose_operands(Interpreter *in, const ControlCall *flow) {
    for (uint32_t i = 0; i < in->call->operands.count; i++)
        in->call->operands.items[i].written = false;
    for (uint32_t s = 0; s < flow->subgraphs.count; s++) {
        const BodySummary *body = subgraph_body(in, flow->subgraphs.items[s]);
        // A loop may pass an operand that it returns to any input of the next round.
        bool shuffles = flow->runs != RUNS_ONE && body->returns_input;
        in->call->subgraphs = hash_pair(in->call->subgraphs, body->text);
        for (uint32_t i = 0; i < flow->inputs.count; i++) {
            Operand *operand = flow->inputs.items[i].operand;
            if (!operand)
                continue;
            const AbsTensor *tensor = &operand->val.tensor;
            bool addressed = shuffles ? body->addresses : body->addressed[i];
            operand->written |= shuffles ? body->writes : body->written[i];
            operand->visible = addressed || operand->visible == VISIBLE_STORAGE ? VISIBLE_STORAGE
                                                                                : VISIBLE_STRIDES;
            if (addressed && (tensor->meta->layout.offset || tensor->storage->provenance))
                in->call->constants += hash_pair(operand->label, body->hash_anywhere);
        }
    }
}

// Where the results lie. Which branch runs, or how many rounds, is a case that is checked in turn.
static void place_results(Interpreter *in, const ControlCall *flow, CallRecord *record,
                          uint32_t count) {
    uint32_t first = flow->runs == RUNS_ONE ? 0 : flow->subgraphs.count - 1;
    uint32_t cases = flow->runs == RUNS_ONE ? flow->subgraphs.count : flow->inputs.count;
    ResultPlace *places = NEW(in->arena, ResultPlace, count);
    bool varies = false;
    for (uint32_t s = first; s < flow->subgraphs.count; s++) {
        const BodySummary *body = subgraph_body(in, flow->subgraphs.items[s]);
        varies |= body->returns_input || (flow->runs == RUNS_ONE && body->shares);
        for (uint32_t i = 0; i < count && i < body->n_outputs; i++)
            if (body->outputs[i].place)
                places[i].provenance =
                    hash_triple(record->key, places[i].provenance, body->outputs[i].place);
    }
    uint32_t choice = varies ? choose_case(in, record->key, cases) : 0;
    const BodySummary *body =
        subgraph_body(in, flow->subgraphs.items[flow->runs == RUNS_ONE ? choice : first]);
    for (uint32_t i = 0; i < count && i < body->n_outputs; i++) {
        uint32_t owner = body->outputs[i].owner, n_inputs = flow->inputs.count;
        if (owner < n_inputs) {
            const Operand *operand =
                flow->inputs.items[(owner + (flow->runs == RUNS_ONE ? 0 : choice)) % n_inputs]
                    .operand;
            operand = operand ? operand : flow->inputs.items[owner].operand;
            places[i].within = operand ? operand->val.tensor : (AbsTensor){0};
        } else if (body->outputs[i].constant) {
            places[i].within = subgraph_constant(in, hash_pair(body->hash, owner));
        } else if (owner != n_inputs + i) {
            AbsTensor *shared = &places[owner - n_inputs].within;
            if (!shared->storage)
                *shared = tensor_token(in->mem, hash_pair(record->key, owner), record);
            places[i].within = *shared;
        }
    }
    record->places = places;
    record->n_places = count;
}

bool control_run(Interpreter *in, const CallArguments *arguments, AbsValue *results,
                 uint32_t *count) {
    ControlCall flow = {0};
    if (!match_inputs(in, arguments, &flow))
        return false;
    const Op *op = in->call->op;
    const Graph *last = flow.subgraphs.items[flow.subgraphs.count - 1];
    *count = graph_n_outputs(last);
    if (text_is(op->brief, "invoke_subgraph") && has_plain_outputs(last)) {
        *results = run_in_place(in, &flow);
        return true;
    }
    expose_operands(in, &flow);
    CallRecord *record = call_run(in, call_has_effect(in, op));
    if (flow.runs != RUNS_STACKED)
        place_results(in, &flow, record, *count);
    bool wrapped = ref_node(in->site)->op != op;
    *results = wrapped ? tuple_new(in, record, 0, last->single_output) : call_result(in, record);
    return true;
}

AbsValue run_higher_order(Interpreter *in) {
    const Node *node = ref_node(in->site);
    CallArguments arguments = name_arguments(in, control_of(node->op), node->call);
    call_begin(in, node->op);
    for (uint32_t i = 0; i < arguments.count; i++)
        call_add(in, arguments.items[i].name, i, arguments.items[i].value);
    AbsValue results;
    uint32_t count;
    return control_run(in, &arguments, &results, &count) ? results : run_call(in);
}
