// Runs a graph on the abstract machine, a node at a time.
#include "check/equiv/interpreter.h"

enum { STEPS_PER_NODE = 64, SPARE_STEPS = 1 << 23 };

void interpreter_init(Interpreter *in, Context *ctx, Arena *arena, uint32_t nodes, Effort effort) {
    int64_t budget = SPARE_STEPS + (int64_t)nodes * STEPS_PER_NODE;
    *in = (Interpreter){
        .ctx = ctx,
        .arena = arena,
        .reader = {ctx, arena, effort == EFFORT_THOROUGH, effort != EFFORT_PROVE, budget},
        .explains = effort != EFFORT_PROVE,
        .programs = {{.generator = SALT_GENERATOR}, {.generator = SALT_GENERATOR}},
        .type_metas = NEW(arena, const TensorMeta *, ctx->types.count),
        .n_types = ctx->types.count,
        .budget = budget,
        .n_cases = 1};
    in->program = &in->programs[0];
    map_reserve(arena, &in->result_keys, nodes / 2);
}

bool original_did(Interpreter *in, uint64_t hash) {
    if (in_original(in))
        map_put(in->arena, &in->precedents, hash, 0);
    return map_get(&in->precedents, hash) != MAP_NONE;
}

bool original_ran(Interpreter *in, uint64_t key) {
    for (; in->n_indexed < in->records.count; in->n_indexed++)
        map_put(in->arena, &in->record_keys, in->records.items[in->n_indexed], in->n_indexed);
    return map_get(&in->record_keys, key) != MAP_NONE;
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

void note_assumption(Interpreter *in, const char *code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    CheckNote assumption = make_note(in, STATUS_OK, format, args);
    va_end(args);
    assumption.code = code;
    VEC_PUSH(in->arena, in->assumptions, assumption);
}

bool memo_recall(const Interpreter *in, uint64_t key, uint64_t *value) {
    uint32_t index = map_get(&in->names, key);
    if (index != MAP_NONE)
        *value = in->name_list.items[index];
    return index != MAP_NONE;
}

uint64_t memo_first(Interpreter *in, uint64_t key, uint64_t value) {
    if (!memo_recall(in, key, &value)) {
        map_put(in->arena, &in->names, key, in->name_list.count);
        VEC_PUSH(in->arena, in->name_list, value);
    }
    return value;
}

// The first few such calls are checked in every combination, and the others side by side.
uint32_t choose_case(Interpreter *in, uint64_t call, uint32_t count) {
    enum { MOST_COMBINATIONS = 16 };
    uint64_t key = hash_pair(SALT_CASE, call), choice = 0;
    if (memo_recall(in, key, &choice))
        return (uint32_t)(choice % count);
    bool combines = (uint64_t)in->n_cases * count <= MOST_COMBINATIONS;
    choice = memo_first(in, key, (combines ? in->this_case / in->n_cases : in->this_case) % count);
    in->n_cases = combines ? in->n_cases * count : in->n_cases > count ? in->n_cases : count;
    return (uint32_t)choice;
}

AbsValue tensor_as_value(AbsTensor tensor) {
    return (AbsValue){ABS_TENSOR, .tensor = tensor};
}

AbsTensor operand_tensor(Interpreter *in, uint32_t slot) {
    const AbsValue *val = &in->frame.values[ref_node(in->site)->inputs[slot]];
    if (val->kind == ABS_TENSOR)
        return val->tensor;
    uint64_t hash = value_read(in, val).hash;
    AbsTensor unallocated = tensor_unallocated(in, type_of_kind(in->ctx, TYPE_UNKNOWN), hash, hash);
    return tensor_allocate(in, unallocated, elements_atom(in, hash, unallocated.meta, val->record));
}

// The caller's tensor, in the storage of others if `shared` holds any with the same number.
static AbsTensor given_tensor(Interpreter *in, const Node *node, uint64_t hash, Map *shared) {
    AbsTensor tensor = tensor_unallocated(in, node->type, hash, hash);
    Layout layout = tensor.meta->layout;
    layout.offset = node->type->offset;
    const TensorMeta *placed = tensor.strides_known && layout.offset
                                   ? meta_of_layout(in, &layout, tensor.meta->dtype, tensor.meta)
                                   : NULL;
    tensor.meta = placed ? placed : tensor.meta;
    if (!tensor.strides_known)
        tensor.strides = hash;
    uint32_t number = node->detail->storage;
    uint64_t key = hash_pair(SALT_INPUT, number);
    uint32_t index = number ? map_get(shared, key) : MAP_NONE;
    if (index != MAP_NONE) {
        tensor.storage = in->items.items[index].tensor.storage;
    } else {
        tensor.storage = storage_new(in, contents_atom(in->arena, hash, NULL, in->site), NULL);
        tensor.storage->extent = number ? NULL : tensor.meta;
        tensor.storage->provenance = tensor.strides_known || number ? 0 : hash;
    }
    if (number && index == MAP_NONE) {
        map_put(in->arena, shared, key, in->items.count);
        VEC_PUSH(in->arena, in->items, tensor_as_value(tensor));
    }
    if (!number || (tensor.strides_known && (placed || !layout.offset)))
        return tensor;
    AbsTensor unallocated = tensor;
    if (!unallocated.distinct && !meta_repeats(unallocated.meta))
        unallocated = (AbsTensor){NULL, tensor.meta->row_major, hash, hash, .distinct = true};
    return opaque_view(in, &tensor, unallocated, REACH_ADDRESSES, hash, false);
}

static AbsValue given_val(Interpreter *in, const Node *node, uint64_t hash) {
    const Type *type = node->type;
    if (type_is_tensor(type) || (type->kind == TYPE_UNKNOWN && !node->detail->subgraph))
        return tensor_as_value(given_tensor(in, node, hash, &in->program->attrs));
    bool by_value =
        (type->kind == TYPE_INT || type->kind == TYPE_BOOL) && type->value != DIM_UNKNOWN;
    return (AbsValue){ABS_SCALAR, by_value ? scalar_hash(type->value) : hash};
}

AbsValue *make_inputs(Interpreter *in, const Graph *g) {
    AbsValue *inputs = NEW_RAW(in->arena, AbsValue, g->n_inputs);
    for (NodeId id = 0; id < g->n_inputs; id++) {
        in->site = (NodeRef){g, id};
        inputs[id] = given_val(in, &g->nodes[id],
                               hash_pair(in->frame.scope ? SALT_SUBGRAPH : SALT_INPUT, id));
    }
    return inputs;
}

// Whether two attrs of one name hold the same elements, as far as they say.
static bool is_same_constant(Interpreter *in, NodeRef first, const Node *attr) {
    const Node *original = ref_node(first);
    const NodeDetail *a = original->detail, *b = attr->detail;
    if (types_conflict(original->type, attr->type))
        return false;
    if (a->data && b->data)
        return a->data == b->data;
    if (a->digest && b->digest)
        return a->digest == b->digest;
    if (a->data || b->data || a->digest || b->digest)
        in->doubt = (CheckNote){
            STATUS_UNDECIDED, in->site,
            arena_printf(in->arena, "the constant %s may differ: %s lacks its elements", attr->name,
                         b->data || (b->digest && !a->data) ? "the original" : "the rewrite")};
    else if (in->two_files && !in_original(in) && type_is_tensor(attr->type))
        note_assumption(
            in, "assumed-constant",
            "neither graph has the elements of the constant %s: assuming that they are the same",
            attr->name);
    return true;
}

static void add_constant(Interpreter *in, uint64_t hash, AbsValue val, bool owns_storage) {
    map_put(in->arena, &in->program->attrs, hash, in->items.count);
    VEC_PUSH(in->arena, in->items, val);
    if (val.kind != ABS_TENSOR)
        return;
    val.tensor.storage->root->constant |= owns_storage;
    VEC_PUSH(in->arena, in->program->constants,
             (Constant){in->site, hash, val, value_read(in, &val)});
}

static AbsValue run_attr(Interpreter *in) {
    const Node *node = ref_node(in->site);
    if (node->detail->subgraph)
        return (AbsValue){ABS_SCALAR, subgraph_body(in, node->detail->subgraph)->hash};
    Str target = node->detail->target ? node->detail->target : node->name;
    uint64_t hash = hash_triple(SALT_ATTR, in->frame.scope, str_index(target));
    uint64_t first = memo_first(in, hash, in->attrs.count);
    if (first == in->attrs.count)
        VEC_PUSH(in->arena, in->attrs, in->site);
    else if (is_same_constant(in, in->attrs.items[first], node))
        node = ref_node(in->attrs.items[first]);
    else
        hash = hash_triple(hash, node->type->index,
                           MAP_KEY(node->detail->data ? node->detail->data : node->detail->digest));
    uint32_t index = map_get(&in->program->attrs, hash);
    if (index != MAP_NONE)
        return in->items.items[index];
    AbsValue val = given_val(in, node, hash);
    add_constant(in, hash, val, !node->detail->storage);
    return val;
}

AbsTensor subgraph_constant(Interpreter *in, uint64_t hash) {
    if (map_get(&in->program->attrs, hash) == MAP_NONE)
        add_constant(in, hash, tensor_as_value(tensor_of_unknown_sizes(in, hash, NULL)), true);
    return in->items.items[map_get(&in->program->attrs, hash)].tensor;
}

// Until it is waited for, a collective's result holds something else.
static AbsValue run_wait(Interpreter *in) {
    AbsTensor tensor = operand_tensor(in, 0);
    if (tensor.storage->pending) {
        call_begin(in, ref_node(in->site)->op);
        call_add_node(in, 0);
        const CallRecord *record = call_run(in, 0, false);
        tensor.storage->pending = NULL;
        tensor_write(in, &tensor, elements_atom(in, record->key, tensor.meta, record), true);
    }
    return tensor_as_value(tensor);
}

static AbsValue run_getitem(Interpreter *in) {
    const AbsValue *whole = &in->frame.values[ref_node(in->site)->inputs[0]];
    switch (whole->kind) {
    case ABS_TUPLE:
        return tuple_item(in, whole);
    case ABS_PARTS:
        return ref_node(in->site)->n_inputs == 1 ? run_part(in) : run_call(in);
    case ABS_TENSOR:
        return run_indexing(in);
    default:
        return run_call(in);
    }
}

static AbsValue run_node(Interpreter *in, const Node *node) {
    const Op *op = node->op;
    switch (op->code) {
    case OP_ATTR:
        return run_attr(in);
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
    if (op_has(op, OP_HIGHER_ORDER))
        return is_generator_wrapper(op) ? run_generator_wrapper(in) : run_higher_order(in);
    return op_facts(in, op).may_be_copy ? run_possible_copy(in) : run_call(in);
}

bool input_is_backward(const Node *input) {
    return input->role == ROLE_TANGENT || input->role == ROLE_BACKWARD_SEED ||
           input->role == ROLE_BACKWARD_STATE;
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

AbsValue argument_value(Interpreter *in, const Node *node, const Value *v) {
    if (v->kind == VALUE_OPERAND)
        return in->frame.values[node_operand(node, v)];
    return (AbsValue){ABS_SCALAR, constant_hash(in, v)};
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
    const bool *backward = find_backward(in, scratch, g), all_backward = in->frame.backward;
    for (NodeId id = 0; id < g->count; id++)
        if (id < g->n_inputs)
            in->frame.values[id] = inputs[id];
        else if (g->nodes[id].op->code == OP_GETITEM)
            in->frame.indexed[g->nodes[id].inputs[0]] = true;
    for (NodeId id = 0; id + 1 < g->count; id++) {
        const Node *node = &g->nodes[id];
        in->site = (NodeRef){g, id};
        in->frame.backward =
            all_backward || backward[id] || (node->tag == TAG_BACKWARD && g->kind == GRAPH_JOINT);
        if (in->budget < 0)
            return NULL;
        if (id >= g->n_inputs)
            in->frame.values[id] = run_node(in, node);
        if (node->type->kind == TYPE_INT)
            check_annotated_int(in, &in->frame.values[id]);
    }
    in->frame.backward = false;
    const Node *output = graph_output(g);
    AbsValue *outputs = NEW_RAW(in->arena, AbsValue, graph_n_outputs(g));
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        outputs[i] = argument_value(in, output, &output->call->args.items[i]);
        escape_within(in, output, &output->call->args.items[i]);
    }
    arena_free(scratch);
    return outputs;
}
