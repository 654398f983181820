// What a call returns: tensors, scalars, and tuples, whose items are made when they are asked for.
#include "check/equiv/machine.h"

uint64_t item_name(Machine *m, uint64_t tuple, const Value *key) {
    return name_triple(SALT_ITEM, tuple, constant_name(m, key));
}

Datum tuple_new(Machine *m, const Step *step, uint32_t first, bool whole) {
    return (Datum){DATUM_TUPLE, step->key, step_keep(m, step),
                   .tuple = {m->n_tuples++, first, whole}};
}

void tuple_set(Machine *m, const Datum *tuple, const Value *key, Datum item) {
    map_put(m->arena, &m->item_keys, item_name(m, tuple->tuple.serial, key), m->items.count);
    VEC_PUSH(m->arena, m->items, item);
}

static bool is_data_dependent(const Symbol *symbol) {
    return symbol->name[0] != 's';
}

// Sizes are compared by their symbols, so a symbol must have the same definition in both programs.
static void define_symbols(Machine *m, const Type *type, uint64_t name) {
    SymbolVec symbols = {0};
    type_collect_symbols(m->ctx, type, m->arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++) {
        const Symbol *symbol = symbols.items[i];
        uint64_t key = name_pair(SALT_SYMBOL, symbol->index);
        if (!is_data_dependent(symbol))
            continue;
        bool defined = map_get(&m->program->repeats, key) != MAP_NONE;
        map_put(m->arena, &m->program->repeats, key, 0);
        if (machine_is_first(m))
            machine_precedent(m, name_pair(key, name));
        else if (!defined && !machine_precedent(m, name_pair(key, name)))
            machine_fault(m, STATUS_FINDING, "%s gives %s a value that the original does not",
                          site_node(m->site)->name, symbol->name);
    }
}

static bool is_tuple(const Machine *m, const Op *op, const Type *type) {
    if (type->kind != TYPE_UNKNOWN)
        return type->kind == TYPE_TUPLE;
    if (!m->frame.indexed[m->site.node])
        return false;
    if (op->n_results == 1 && site_node(m->site)->op == op)
        return op->results[0].is_list;
    return true;
}

static bool is_untyped_scalar(const Machine *m, const Step *step) {
    const Op *op = step->op;
    if (op_has(op, OP_SCALAR)) {
        for (uint32_t i = 0; i < step->count; i++)
            if (step->readings[i].seen.held.grid)
                return false;
        return true;
    }
    return site_node(m->site)->op == op && op->schema &&
           (op->n_results == 0 || (op->n_results == 1 && !op->results[0].is_tensor));
}

// A stride or an offset goes by what was read, since its annotation may be stale in any graph.
static Datum scalar_result(Machine *m, const Step *step, const Type *type, uint64_t name) {
    bool by_value = (type->kind == TYPE_INT || type->kind == TYPE_BOOL) &&
                    type->value != DIM_UNKNOWN &&
                    !op_has(step->op, OP_READS_STRIDES | OP_READS_STORAGE);
    if (!by_value)
        return (Datum){DATUM_SCALAR, name, step_keep(m, step)};
    return (Datum){DATUM_SCALAR, scalar_name(type->value)};
}

static Tensor result_outline(Machine *m, const Step *step, const Type *type, uint64_t name) {
    const Grid *grid = grid_of_type(m, type);
    if (grid && type_has_real_strides(type))
        return tensor_on_grid(grid_placed(m, grid, step->n_aliases ? 0 : type->offset));
    if (step->like && (grid ? grid->shape == step->like->grid->shape : step->like->grid->blind)) {
        Tensor like = *step->like;
        return (Tensor){NULL, like.grid->row_major, like.strides, like.order, .distinct = true};
    }
    uint64_t order = name_triple(SALT_ORDER, name, step->order);
    Tensor outline = tensor_outline(m, type, name, order);
    return (Tensor){NULL, outline.grid->row_major, name_pair(SALT_DENSE, order), order,
                    .distinct = true};
}

static Datum tensor_result(Machine *m, const Step *step, const Type *type, uint64_t name,
                           uint32_t index) {
    Tensor outline = result_outline(m, step, type, name);
    const Tensor *alias =
        step->n_aliases ? &step->alias[index < step->n_aliases ? index : 0] : NULL;
    if (alias && alias->grid->dtype && outline.grid->dtype != alias->grid->dtype &&
        outline.grid->dtype && op_has(step->op, OP_KNOWN) && !op_has(step->op, OP_READS_STORAGE))
        alias = NULL;
    const ResultPlace *place = index < step->n_places ? &step->places[index] : NULL;
    alias = place && place->within.buffer ? &place->within : alias;
    if (alias) {
        if (!outline.distinct && !grid_repeats(outline.grid))
            outline = (Tensor){NULL, outline.grid->row_major, name, name, .distinct = true};
        Derive how = op_has(step->op, OP_READS_STORAGE) ? DERIVE_ADDRESSES : DERIVE_ELEMENTS;
        return datum_of_tensor(tensor_derive(m, alias, outline, how, name, true));
    }
    name = step->filling ? step->filling : name;
    Held value = op_has(step->op, OP_UNINITIALIZED) ? (Held){NULL, outline.grid}
                                                    : held_atom(m, name, outline.grid, step);
    Tensor tensor = tensor_allocate(m, outline, value);
    tensor.buffer->pending = step->sent ? step : NULL;
    if (place && place->path)
        tensor.buffer->path = place->path;
    return datum_of_tensor(tensor);
}

// `call` is the node that has this result at `index`, or NULL.
static Datum make_result(Machine *m, const Step *step, const Type *type, uint64_t name,
                         const Node *call, uint32_t index) {
    if (is_tuple(m, step->op, type)) {
        Datum tuple = tuple_new(m, step, 0, false);
        tuple.name = name;
        return tuple;
    }
    if (op_has(step->op, OP_DATA_DEPENDENT | OP_CUSTOM | OP_HIGHER_ORDER) ||
        site_node(m->site)->detail->n_binds)
        define_symbols(m, type, name);
    type = type_trusted(m, &(Claim){type, name, step->order, call, index, .allocates = true});
    if (type->kind == TYPE_UNKNOWN ? is_untyped_scalar(m, step) : !type_is_tensor(type))
        return scalar_result(m, step, type, name);
    return tensor_result(m, step, type, name, index);
}

Datum call_result(Machine *m, const Step *step, uint64_t name) {
    return make_result(m, step, site_node(m->site)->type, name, site_node(m->site), 0);
}

Datum tuple_item(Machine *m, const Datum *tuple) {
    const Node *node = site_node(m->site);
    const Type *whole = m->site.graph->nodes[node->inputs[0]].type;
    Value key = node->call->args.items[1];
    if (node->n_inputs > 1)
        return run_call(m);
    if (key.kind == VALUE_INT && key.integer < 0)
        key.integer += whole->count;
    uint32_t made = map_get(&m->item_keys, item_name(m, tuple->tuple.serial, &key));
    if (made != MAP_NONE)
        return m->items.items[made];
    int64_t index = key.kind == VALUE_INT ? key.integer : -1;
    const Type *type = node->type;
    if (type->kind == TYPE_UNKNOWN && index >= 0 && index < whole->count)
        type = whole->items[index];
    Value own = index >= 0 ? INT_VALUE(index - tuple->tuple.first) : key;
    uint64_t name = tuple->tuple.whole && index == tuple->tuple.first
                        ? tuple->name
                        : item_name(m, tuple->name, &own);
    Site site = tuple->step->site;
    bool direct = site.graph == m->site.graph && site.node == node->inputs[0];
    Datum item =
        make_result(m, tuple->step, type, name, direct ? site_node(site) : NULL, (uint32_t)index);
    tuple_set(m, tuple, &key, item);
    return item;
}
