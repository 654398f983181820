// Calls of subgraphs: cond, while_loop, invoke_subgraph and their kin. A direct call is bound under
// the names that auto_functionalized_v2 gives its arguments, so both forms of a call have one name.
#include "check/equiv/machine.h"

typedef enum Runs {
    RUNS_ONE,     // one of its subgraphs, once
    RUNS_LOOP,    // its last subgraph, on its own results
    RUNS_STACKED, // the same, but it returns new tensors
} Runs;

// The subgraphs' inputs are the items of `lists`, which are named "operand0", "operand1".
typedef struct Control {
    const char *op;
    Runs runs;
    const char *fixed[3], *lists[3];
} Control;

static const Control *control_of(const Op *op) {
    static const Control table[] = {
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
    const Control *row = table;
    while (row->op && !text_is(op->brief, row->op))
        row++;
    return row;
}

static const Graph *subgraph_at(const Machine *m, const Value *v) {
    NodeId attr = node_operand(site_node(m->site), v);
    return attr == NO_NODE ? NULL : m->site.graph->nodes[attr].detail->subgraph;
}

static Str item_parameter(Machine *m, const char *list, uint32_t index) {
    const char *suffix = text_is(list, "branch") ? "_fn" : "";
    return intern(m->ctx, arena_printf(m->arena, "%s%u%s", list, index, suffix));
}

static void name_items(Machine *m, V2Arguments *named, const char *list, const Value *items,
                       uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        VEC_PUSH(m->arena, *named, (V2Argument){item_parameter(m, list, i), &items[i]});
}

static V2Arguments name_arguments(Machine *m, const Control *control, const Call *call) {
    V2Arguments named = {0};
    const Value *v = call->args.items;
    uint32_t at = 0, count = call->args.count;
    for (; at < count && at < COUNT_OF(control->fixed) && control->fixed[at]; at++)
        if (value_is_sequence(&v[at]))
            name_items(m, &named, control->fixed[at], v[at].items, v[at].count);
        else
            VEC_PUSH(m->arena, named, (V2Argument){intern(m->ctx, control->fixed[at]), &v[at]});
    for (uint32_t i = 0; at < count && i < COUNT_OF(control->lists) && control->lists[i]; i++) {
        bool spread = !value_is_sequence(&v[at]);
        name_items(m, &named, control->lists[i], spread ? &v[at] : v[at].items,
                   spread ? count - at : v[at].count);
        at = spread ? count : at + 1;
    }
    if (at < count)
        name_items(m, &named, "", &v[at], count - at);
    for (uint32_t i = 0; i < call->kwargs.count; i++)
        VEC_PUSH(
            m->arena, named,
            (V2Argument){value_text(&call->kwargs.items[2 * i]), &call->kwargs.items[2 * i + 1]});
    return named;
}

// What a subgraph's input is given.
typedef struct Passed {
    const Value *value; // NULL if it is a view that the wrapper describes
    Operand *operand;   // NULL unless it is a tensor
} Passed;

typedef struct Flow {
    Runs runs;
    VEC(const Graph *) subgraphs;
    VEC(Passed) inputs;
} Flow;

// False unless every subgraph takes just the items of the lists.
static bool match_inputs(Machine *m, const V2Arguments *arguments, Flow *flow) {
    const Control *control = control_of(m->call.op);
    Map positions = {0}, tensors = {0};
    for (uint32_t i = 0; i < arguments->count; i++) {
        map_put(m->arena, &positions, MAP_KEY(arguments->items[i].name), i);
        const Graph *subgraph = subgraph_at(m, arguments->items[i].value);
        if (subgraph)
            VEC_PUSH(m->arena, flow->subgraphs, subgraph);
    }
    Operand *operands = m->call.operands.items;
    for (uint32_t i = 0; i < m->call.operands.count; i++)
        if (operands[i].datum.kind == DATUM_TENSOR)
            map_put(m->arena, &tensors, MAP_KEY(operands[i].parameter), i);
    for (uint32_t list = 0; list < COUNT_OF(control->lists) && control->lists[list]; list++)
        for (uint32_t i = 0;; i++) {
            uint64_t name = MAP_KEY(item_parameter(m, control->lists[list], i));
            uint32_t at = map_get(&positions, name), tensor = map_get(&tensors, name);
            if (at == MAP_NONE)
                break;
            const Value *value = arguments->items[at].value;
            if (value ? value_width(value) != 0 : tensor == MAP_NONE)
                return false;
            VEC_PUSH(m->arena, flow->inputs,
                     (Passed){value, tensor == MAP_NONE ? NULL : &operands[tensor]});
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

static Datum run_in_place(Machine *m, const Flow *flow) {
    const Graph *body = flow->subgraphs.items[0];
    Step *step = NEW(m->arena, Step, 1);
    *step = (Step){.site = m->site, .op = m->call.op, .op_name = op_facts(m, m->call.op).name};
    Datum *given = NEW_RAW(m->arena, Datum, body->n_inputs + 1);
    for (uint32_t i = 0; i < body->n_inputs; i++) {
        const Passed *input = &flow->inputs.items[i];
        given[i] = input->operand ? input->operand->datum
                                  : machine_argument(m, site_node(m->site), input->value);
    }
    const Datum *inputs = given, *outputs = subgraph_run(m, body, &inputs);
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        step->key = name_pair(step->key, datum_see(m, &outputs[i]).name);
    Datum tuple = tuple_new(m, step, 0, false);
    for (uint32_t i = 0; outputs && i < graph_n_outputs(body); i++)
        tuple_set(m, &tuple, &INT_VALUE(i), outputs[i]);
    return tuple;
}

// A subgraph was named for inputs that lie apart, each at the start of its storage. Where that does
// not hold, two of one name may still differ, so their text counts too.
static void expose_operands(Machine *m, const Flow *flow) {
    for (uint32_t i = 0; i < m->call.operands.count; i++)
        m->call.operands.items[i].written = false;
    for (uint32_t s = 0; s < flow->subgraphs.count; s++) {
        const Body *body = subgraph_body(m, flow->subgraphs.items[s]);
        // A loop may pass an operand that it returns to any input of the next round.
        bool shuffles = flow->runs != RUNS_ONE && body->returns_input;
        m->call.texts = name_pair(m->call.texts, body->text);
        for (uint32_t i = 0; i < flow->inputs.count; i++) {
            Operand *operand = flow->inputs.items[i].operand;
            if (!operand)
                continue;
            const Tensor *tensor = &operand->datum.tensor;
            bool addressed = shuffles ? body->addresses : body->addressed[i];
            operand->written |= shuffles ? body->writes : body->written[i];
            operand->shows =
                addressed || operand->shows == SHOWS_STORAGE ? SHOWS_STORAGE : SHOWS_STRIDES;
            if (addressed && (tensor->grid->layout.offset || tensor->buffer->path))
                m->call.constants += name_pair(operand->label, body->text);
        }
    }
}

// Where the results lie. Which branch runs, or how many rounds, is a case that is checked in turn.
static void place_results(Machine *m, const Flow *flow, Step *step, uint32_t count) {
    uint32_t first = flow->runs == RUNS_ONE ? 0 : flow->subgraphs.count - 1;
    uint32_t cases = flow->runs == RUNS_ONE ? flow->subgraphs.count : flow->inputs.count;
    ResultPlace *places = NEW(m->arena, ResultPlace, count);
    bool varies = false;
    for (uint32_t s = first; s < flow->subgraphs.count; s++) {
        const Body *body = subgraph_body(m, flow->subgraphs.items[s]);
        varies |= body->returns_input || (flow->runs == RUNS_ONE && body->shares);
        for (uint32_t i = 0; i < count && i < body->n_outputs; i++)
            if (body->outputs[i].place)
                places[i].path = name_triple(step->key, places[i].path, body->outputs[i].place);
    }
    uint32_t choice = varies ? machine_choose(m, step->key, cases) : 0;
    const Body *body =
        subgraph_body(m, flow->subgraphs.items[flow->runs == RUNS_ONE ? choice : first]);
    for (uint32_t i = 0; i < count && i < body->n_outputs; i++) {
        uint32_t owner = body->outputs[i].owner, n_inputs = flow->inputs.count;
        if (owner < n_inputs) {
            const Operand *operand =
                flow->inputs.items[(owner + (flow->runs == RUNS_ONE ? 0 : choice)) % n_inputs]
                    .operand;
            operand = operand ? operand : flow->inputs.items[owner].operand;
            places[i].within = operand ? operand->datum.tensor : (Tensor){0};
        } else if (body->outputs[i].constant) {
            places[i].within = machine_constant(m, name_pair(body->name, owner));
        } else if (owner != n_inputs + i) {
            Tensor *shared = &places[owner - n_inputs].within;
            if (!shared->buffer)
                *shared = tensor_opaque(m, name_pair(step->key, owner), step);
            places[i].within = *shared;
        }
    }
    step->places = places;
    step->n_places = count;
}

bool control_run(Machine *m, const V2Arguments *arguments, Datum *results, uint32_t *count) {
    Flow flow = {0};
    if (!match_inputs(m, arguments, &flow))
        return false;
    const Op *op = m->call.op;
    const Graph *last = flow.subgraphs.items[flow.subgraphs.count - 1];
    *count = graph_n_outputs(last);
    if (text_is(op->brief, "invoke_subgraph") && has_plain_outputs(last)) {
        *results = run_in_place(m, &flow);
        return true;
    }
    expose_operands(m, &flow);
    Step *step = call_run(m, call_generator(m), call_has_effect(m, op));
    call_advance(m, step);
    if (flow.runs != RUNS_STACKED)
        place_results(m, &flow, step, *count);
    bool wrapped = site_node(m->site)->op != op;
    *results =
        wrapped ? tuple_new(m, step, 0, last->single_output) : call_result(m, step, step->key);
    return true;
}

Datum run_higher_order(Machine *m) {
    const Node *node = site_node(m->site);
    V2Arguments arguments = name_arguments(m, control_of(node->op), node->call);
    call_begin(m, node->op);
    for (uint32_t i = 0; i < arguments.count; i++)
        call_add(m, arguments.items[i].name, i, arguments.items[i].value);
    Datum results;
    uint32_t count;
    return control_run(m, &arguments, &results, &count) ? results : run_call(m);
}
