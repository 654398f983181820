// Runs a graph on the abstract machine, a node at a time.
#include "check/equiv/machine.h"

enum { STEPS_PER_NODE = 64, SPARE_STEPS = 1 << 23 };

void machine_init(Machine *m, Context *ctx, Arena *arena, uint32_t nodes, Effort effort) {
    int64_t budget = SPARE_STEPS + (int64_t)nodes * STEPS_PER_NODE;
    *m =
        (Machine){.ctx = ctx,
                  .arena = arena,
                  .reader = {ctx, arena, effort == EFFORT_THOROUGH, effort != EFFORT_PROVE, budget},
                  .explains = effort != EFFORT_PROVE,
                  .programs = {{.generator = SALT_GENERATOR}, {.generator = SALT_GENERATOR}},
                  .type_grids = NEW(arena, const Grid *, ctx->types.count),
                  .n_types = ctx->types.count,
                  .patience = budget,
                  .n_cases = 1};
    m->program = &m->programs[0];
    map_reserve(arena, &m->result_keys, nodes / 2);
}

bool machine_precedent(Machine *m, uint64_t name) {
    if (machine_is_first(m))
        map_put(m->arena, &m->precedents, name, 0);
    return map_get(&m->precedents, name) != MAP_NONE;
}

bool machine_ran(Machine *m, uint64_t key) {
    for (; m->n_indexed < m->steps.count; m->n_indexed++)
        map_put(m->arena, &m->step_keys, m->steps.items[m->n_indexed], m->n_indexed);
    return map_get(&m->step_keys, key) != MAP_NONE;
}

static Fault make_fault(Machine *m, Status status, const char *format, va_list args) {
    Buf message = {.arena = m->arena};
    buf_vprintf(&message, format, args);
    return (Fault){status, m->site, buf_text(&message)};
}

void machine_fault(Machine *m, Status status, const char *format, ...) {
    if (m->fault.status == STATUS_FINDING || m->fault.status == status)
        return;
    va_list args;
    va_start(args, format);
    m->fault = make_fault(m, status, format, args);
    va_end(args);
}

void machine_assume(Machine *m, const char *code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    Fault assumption = make_fault(m, STATUS_OK, format, args);
    va_end(args);
    assumption.code = code;
    VEC_PUSH(m->arena, m->assumptions, assumption);
}

bool machine_recall(const Machine *m, uint64_t key, uint64_t *value) {
    uint32_t index = map_get(&m->names, key);
    if (index != MAP_NONE)
        *value = m->name_list.items[index];
    return index != MAP_NONE;
}

uint64_t machine_first(Machine *m, uint64_t key, uint64_t value) {
    if (!machine_recall(m, key, &value)) {
        map_put(m->arena, &m->names, key, m->name_list.count);
        VEC_PUSH(m->arena, m->name_list, value);
    }
    return value;
}

// The first few such calls are checked in every combination, and the others side by side.
uint32_t machine_choose(Machine *m, uint64_t call, uint32_t count) {
    enum { MOST_COMBINATIONS = 16 };
    uint64_t key = name_pair(SALT_CASE, call), choice = 0;
    if (machine_recall(m, key, &choice))
        return (uint32_t)(choice % count);
    bool combines = (uint64_t)m->n_cases * count <= MOST_COMBINATIONS;
    choice = machine_first(m, key, (combines ? m->this_case / m->n_cases : m->this_case) % count);
    m->n_cases = combines ? m->n_cases * count : m->n_cases > count ? m->n_cases : count;
    return (uint32_t)choice;
}

Datum datum_of_tensor(Tensor tensor) {
    return (Datum){DATUM_TENSOR, .tensor = tensor};
}

Tensor machine_tensor(Machine *m, uint32_t slot) {
    const Datum *datum = &m->frame.data[site_node(m->site)->inputs[slot]];
    if (datum->kind == DATUM_TENSOR)
        return datum->tensor;
    uint64_t name = datum_see(m, datum).name;
    Tensor outline = tensor_outline(m, type_of_kind(m->ctx, TYPE_UNKNOWN), name, name);
    return tensor_allocate(m, outline, held_atom(m, name, outline.grid, datum->step));
}

// The caller's tensor, in the storage of others if `shared` holds any with the same number.
static Tensor given_tensor(Machine *m, const Node *node, uint64_t name, Map *shared) {
    Tensor tensor = tensor_outline(m, node->type, name, name);
    Layout layout = tensor.grid->layout;
    layout.offset = node->type->offset;
    const Grid *placed = tensor.real && layout.offset
                             ? grid_of_layout(m, &layout, tensor.grid->dtype, tensor.grid)
                             : NULL;
    tensor.grid = placed ? placed : tensor.grid;
    if (!tensor.real)
        tensor.strides = name;
    uint32_t storage = node->detail->storage;
    uint64_t key = name_pair(SALT_INPUT, storage);
    uint32_t index = storage ? map_get(shared, key) : MAP_NONE;
    if (index != MAP_NONE) {
        tensor.buffer = m->items.items[index].tensor.buffer;
    } else {
        tensor.buffer = buffer_new(m, contents_atom(m->arena, name, NULL, m->site), NULL);
        tensor.buffer->extent = storage ? NULL : tensor.grid;
        tensor.buffer->path = tensor.real || storage ? 0 : name;
    }
    if (storage && index == MAP_NONE) {
        map_put(m->arena, shared, key, m->items.count);
        VEC_PUSH(m->arena, m->items, datum_of_tensor(tensor));
    }
    if (!storage || (tensor.real && (placed || !layout.offset)))
        return tensor;
    Tensor outline = tensor;
    if (!outline.distinct && !grid_repeats(outline.grid))
        outline = (Tensor){NULL, tensor.grid->row_major, name, name, .distinct = true};
    return tensor_derive(m, &tensor, outline, DERIVE_ADDRESSES, name, false);
}

static Datum given_datum(Machine *m, const Node *node, uint64_t name) {
    const Type *type = node->type;
    if (type_is_tensor(type) || (type->kind == TYPE_UNKNOWN && !node->detail->subgraph))
        return datum_of_tensor(given_tensor(m, node, name, &m->program->attrs));
    bool by_value =
        (type->kind == TYPE_INT || type->kind == TYPE_BOOL) && type->value != DIM_UNKNOWN;
    return (Datum){DATUM_SCALAR, by_value ? scalar_name(type->value) : name};
}

Datum *machine_inputs(Machine *m, const Graph *g) {
    Datum *inputs = NEW_RAW(m->arena, Datum, g->n_inputs);
    for (NodeId id = 0; id < g->n_inputs; id++) {
        m->site = (Site){g, id};
        inputs[id] = given_datum(m, &g->nodes[id],
                                 name_pair(m->frame.scope ? SALT_SUBGRAPH : SALT_INPUT, id));
    }
    return inputs;
}

// Whether two attrs of one name hold the same elements, as far as they say.
static bool is_same_constant(Machine *m, Site first, const Node *attr) {
    const Node *original = site_node(first);
    const NodeDetail *a = original->detail, *b = attr->detail;
    if (types_conflict(original->type, attr->type))
        return false;
    if (a->data && b->data)
        return a->data == b->data;
    if (a->digest && b->digest)
        return a->digest == b->digest;
    if (a->data || b->data || a->digest || b->digest)
        m->doubt = (Fault){
            STATUS_UNDECIDED, m->site,
            arena_printf(m->arena, "the constant %s may differ: %s lacks its elements", attr->name,
                         b->data || (b->digest && !a->data) ? "the original" : "the rewrite")};
    else if (m->two_files && !machine_is_first(m) && type_is_tensor(attr->type))
        machine_assume(
            m, "assumed-constant",
            "neither graph has the elements of the constant %s: assuming that they are the same",
            attr->name);
    return true;
}

static void add_constant(Machine *m, uint64_t name, Datum datum, bool owns_storage) {
    map_put(m->arena, &m->program->attrs, name, m->items.count);
    VEC_PUSH(m->arena, m->items, datum);
    if (datum.kind != DATUM_TENSOR)
        return;
    datum.tensor.buffer->root->constant |= owns_storage;
    VEC_PUSH(m->arena, m->program->constants,
             (Constant){m->site, name, datum, datum_see(m, &datum)});
}

static Datum run_attr(Machine *m) {
    const Node *node = site_node(m->site);
    if (node->detail->subgraph)
        return (Datum){DATUM_SCALAR, subgraph_body(m, node->detail->subgraph)->name};
    Str target = node->detail->target ? node->detail->target : node->name;
    uint64_t name = name_triple(SALT_ATTR, m->frame.scope, str_index(target));
    uint64_t first = machine_first(m, name, m->attrs.count);
    if (first == m->attrs.count)
        VEC_PUSH(m->arena, m->attrs, m->site);
    else if (is_same_constant(m, m->attrs.items[first], node))
        node = site_node(m->attrs.items[first]);
    else
        name = name_triple(name, node->type->index,
                           MAP_KEY(node->detail->data ? node->detail->data : node->detail->digest));
    uint32_t index = map_get(&m->program->attrs, name);
    if (index != MAP_NONE)
        return m->items.items[index];
    Datum datum = given_datum(m, node, name);
    add_constant(m, name, datum, !node->detail->storage);
    return datum;
}

Tensor machine_constant(Machine *m, uint64_t name) {
    if (map_get(&m->program->attrs, name) == MAP_NONE)
        add_constant(m, name, datum_of_tensor(tensor_opaque(m, name, NULL)), true);
    return m->items.items[map_get(&m->program->attrs, name)].tensor;
}

// Until it is waited for, a collective's result holds something else.
static Datum run_wait(Machine *m) {
    Tensor tensor = machine_tensor(m, 0);
    if (tensor.buffer->pending) {
        call_begin(m, site_node(m->site)->op);
        call_add_node(m, 0);
        const Step *step = call_run(m, 0, false);
        tensor.buffer->pending = NULL;
        tensor_write(m, &tensor, held_atom(m, step->key, tensor.grid, step), true);
    }
    return datum_of_tensor(tensor);
}

static Datum run_getitem(Machine *m) {
    const Datum *whole = &m->frame.data[site_node(m->site)->inputs[0]];
    switch (whole->kind) {
    case DATUM_TUPLE:
        return tuple_item(m, whole);
    case DATUM_PARTS:
        return site_node(m->site)->n_inputs == 1 ? run_part(m) : run_call(m);
    case DATUM_TENSOR:
        return run_indexing(m);
    default:
        return run_call(m);
    }
}

static Datum run_node(Machine *m, const Node *node) {
    const Op *op = node->op;
    switch (op->code) {
    case OP_ATTR:
        return run_attr(m);
    case OP_GETITEM:
        return run_getitem(m);
    case OP_COPY:
    case OP_COPY_:
        return run_copy(m);
    case OP_TRITON_FUNCTIONAL:
    case OP_TRITON_MUTATION:
        return run_kernel(m);
    case OP_AUTO_FUNCTIONALIZED:
    case OP_AUTO_FUNCTIONALIZED_V2:
        return run_auto_functionalized(m);
    case OP_WITH_EFFECTS:
        return run_with_effects(m);
    case OP_WAIT:
        return run_wait(m);
    default:
        break;
    }
    if (op_is_scatter(op))
        return run_scatter(m);
    if ((op_has(op, OP_IS_VIEW) || op->code == OP_RESHAPE) && node_operand_at(node, 0) != NO_NODE)
        return run_view(m);
    if (op_has(op, OP_HIGHER_ORDER))
        return is_generator_wrapper(op) ? run_generator_wrapper(m) : run_higher_order(m);
    return op_facts(m, op).may_be_copy ? run_possible_copy(m) : run_call(m);
}

bool input_is_late(const Node *input) {
    return input->role == ROLE_TANGENT || input->role == ROLE_BACKWARD_SEED ||
           input->role == ROLE_BACKWARD_STATE;
}

// By node: whether it cannot run before the backward.
static bool *find_late(const Machine *m, Arena *arena, const Graph *g) {
    bool *late = NEW(arena, bool, g->count);
    for (NodeId id = 0; g->kind == GRAPH_JOINT && machine_is_first(m) && id < g->count; id++) {
        const Node *node = &g->nodes[id];
        late[id] = id < g->n_inputs ? input_is_late(node) : node->tag == TAG_MUST_BE_BACKWARD;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            late[id] |= late[node->inputs[slot]];
    }
    return late;
}

Datum machine_argument(Machine *m, const Node *node, const Value *v) {
    if (v->kind == VALUE_OPERAND)
        return m->frame.data[node_operand(node, v)];
    return (Datum){DATUM_SCALAR, constant_name(m, v)};
}

// Tensors within a nested output must be compared too, so they count as having escaped.
static void escape_within(Machine *m, const Node *output, const Value *v) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (v->items[i].kind == VALUE_OPERAND)
            VEC_PUSH(m->arena, m->program->escaped, machine_argument(m, output, &v->items[i]));
        else
            escape_within(m, output, &v->items[i]);
}

Datum *machine_run(Machine *m, const Graph *g, const Datum *inputs) {
    Arena *scratch = arena_new(m->arena);
    m->frame.data = NEW_RAW(scratch, Datum, g->count);
    m->frame.indexed = NEW(scratch, bool, g->count);
    const bool *late = find_late(m, scratch, g), all_late = m->frame.late;
    for (NodeId id = 0; id < g->count; id++)
        if (id < g->n_inputs)
            m->frame.data[id] = inputs[id];
        else if (g->nodes[id].op->code == OP_GETITEM)
            m->frame.indexed[g->nodes[id].inputs[0]] = true;
    for (NodeId id = 0; id + 1 < g->count; id++) {
        const Node *node = &g->nodes[id];
        m->site = (Site){g, id};
        m->frame.late =
            all_late || late[id] || (node->tag == TAG_BACKWARD && g->kind == GRAPH_JOINT);
        if (m->patience < 0)
            return NULL;
        if (id >= g->n_inputs)
            m->frame.data[id] = run_node(m, node);
        if (node->type->kind == TYPE_INT)
            vouch_for_number(m, &m->frame.data[id]);
    }
    m->frame.late = false;
    const Node *output = graph_output(g);
    Datum *outputs = NEW_RAW(m->arena, Datum, graph_n_outputs(g));
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        outputs[i] = machine_argument(m, output, &output->call->args.items[i]);
        escape_within(m, output, &output->call->args.items[i]);
    }
    arena_free(scratch);
    return outputs;
}
