// Calls of subgraphs: cond, while_loop, invoke_subgraph and their kin. The arguments of a direct
// call and of one in auto_functionalized_v2 are bound as one flat list, so both forms have one
// hash.
#include "check/equiv/run.h"

#include <stdlib.h>

// What a subgraph's input is given.
typedef struct BodyInput {
    const Value *value; // NULL if it is a view that the wrapper describes
    Operand *operand;   // NULL unless it is a tensor
} BodyInput;

typedef struct ControlCall {
    bool loops; // it runs its last subgraph on that one's own results, and not one of them once
    VEC(const Graph *) subgraphs;
    VEC(BodyInput) inputs;
} ControlCall;

// The wrapper names the subgraphs' inputs "operand0", "carried_input1" and so on, and lists the
// written ones last. This is where such an argument stands in a direct call; 0 for any other.
static uint64_t direct_position(const CallArgument *argument) {
    const char *name = argument->name, *digits = name + strcspn(name, "0123456789");
    if (!*digits || text_ends(name, "_fn"))
        return 0;
    uint32_t list = text_starts(name, "additional") ? 3 : text_starts(name, "xs") ? 2 : 1;
    return MAP_PAIR(list, strtoul(digits, NULL, 10));
}

static int compare_positions(const void *a, const void *b) {
    uint64_t x = direct_position(a), y = direct_position(b);
    return (x > y) - (x < y);
}

CallArguments control_flatten(Interpreter *in, const CallArguments *wrapped) {
    CallArguments flat = {0};
    for (int inputs = 0; inputs < 2; inputs++) {
        uint32_t first = flat.count;
        for (uint32_t i = 0; i < wrapped->count; i++)
            if ((direct_position(&wrapped->items[i]) != 0) == inputs)
                VEC_PUSH(in->arena, flat, wrapped->items[i]);
        if (inputs && flat.count > first)
            qsort(flat.items + first, flat.count - first, sizeof *flat.items, compare_positions);
    }
    for (uint32_t i = 0; i < flat.count; i++)
        flat.items[i].name = NULL;
    return flat;
}

// False unless every subgraph takes just the arguments that follow the last one. Its identifier and
// an empty dict of keywords do not count.
static bool match_inputs(Interpreter *in, const CallArguments *arguments, ControlCall *flow) {
    Operand *operand = in->call->operands.items;
    for (uint32_t i = 0, used = 0; i < arguments->count; i++) {
        const Value *v = arguments->items[i].value;
        bool bound =
            used < in->call->operands.count && operand[used].label == parameter_label(NULL, i);
        Operand *own = bound ? &operand[used++] : NULL;
        NodeId attr = node_operand(ref_node(in->site), v);
        const Graph *subgraph =
            attr == NO_NODE ? NULL : in->site.graph->nodes[attr].detail->subgraph;
        if (v ? value_width(v) != 0 : !own)
            return false;
        if (subgraph) {
            VEC_PUSH(in->arena, flow->subgraphs, subgraph);
            flow->inputs.count = 0;
        } else if (!v || (v->kind != VALUE_STRING && v->kind != VALUE_DICT)) {
            VEC_PUSH(in->arena, flow->inputs,
                     (BodyInput){v, own && own->val.kind == ABS_TENSOR ? own : NULL});
        }
    }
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
        bool shuffles = flow->loops && body->returns_input;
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
    uint32_t first = !flow->loops ? 0 : flow->subgraphs.count - 1;
    uint32_t cases = !flow->loops ? flow->subgraphs.count : flow->inputs.count;
    ResultPlace *places = NEW(in->arena, ResultPlace, count);
    bool varies = false;
    for (uint32_t s = first; s < flow->subgraphs.count; s++) {
        const BodySummary *body = subgraph_body(in, flow->subgraphs.items[s]);
        varies |= body->returns_input || (!flow->loops && body->shares);
        for (uint32_t i = 0; i < count && i < body->n_outputs; i++)
            if (body->outputs[i].place)
                places[i].provenance =
                    hash_triple(record->key, places[i].provenance, body->outputs[i].place);
    }
    uint32_t choice = varies ? choose_case(in, record->key, cases) : 0;
    const BodySummary *body =
        subgraph_body(in, flow->subgraphs.items[!flow->loops ? choice : first]);
    for (uint32_t i = 0; i < count && i < body->n_outputs; i++) {
        uint32_t owner = body->outputs[i].owner, n_inputs = flow->inputs.count;
        if (owner < n_inputs) {
            const Operand *operand =
                flow->inputs.items[(owner + (!flow->loops ? 0 : choice)) % n_inputs].operand;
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
    const Op *op = in->call->op;
    ControlCall flow = {op->control == CONTROL_LOOP || op->control == CONTROL_STACK};
    if (!match_inputs(in, arguments, &flow))
        return false;
    const Graph *last = flow.subgraphs.items[flow.subgraphs.count - 1];
    *count = graph_n_outputs(last);
    if (text_is(op->brief, "invoke_subgraph") && has_plain_outputs(last)) {
        *results = run_in_place(in, &flow);
        return true;
    }
    expose_operands(in, &flow);
    CallRecord *record = call_run(in, call_has_effect(in, op));
    if (op->control != CONTROL_STACK)
        place_results(in, &flow, record, *count);
    bool wrapped = ref_node(in->site)->op != op;
    *results = wrapped ? tuple_new(in, record, 0, last->single_output) : call_result(in, record);
    return true;
}

AbsValue run_higher_order(Interpreter *in) {
    const Node *node = ref_node(in->site);
    Value flat = call_flat_arguments(in->arena, node);
    CallArguments arguments = {0};
    call_begin(in, node->op);
    for (uint32_t i = 0; i < flat.count; i++) {
        VEC_PUSH(in->arena, arguments, (CallArgument){NULL, &flat.items[i]});
        call_add(in, NULL, i, &flat.items[i]);
    }
    call_add_node(in, node->call->args.count);
    AbsValue results;
    uint32_t count;
    return control_run(in, &arguments, &results, &count) ? results : run_call(in);
}
