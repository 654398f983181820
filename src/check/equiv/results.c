// What a call returns: tensors, scalars, and tuples, whose items are made when they are asked for.
#include "check/equiv/algebra.h"
#include "check/equiv/call.h"

uint64_t item_hash(uint64_t tuple, const Value *key) {
    return hash_triple(SALT_ITEM, tuple, constant_hash(key));
}

AbsValue tuple_new(Interpreter *in, const CallRecord *record, uint32_t first, bool whole) {
    return (AbsValue){ABS_TUPLE, record->key, record_keep(in, record),
                      .tuple = {in->n_tuples++, first, whole}};
}

void tuple_set(Interpreter *in, const AbsValue *tuple, const Value *key, AbsValue item) {
    memo_put(in->arena, &in->items, item_hash(tuple->tuple.serial, key),
             NEW_COPY(in->arena, AbsValue, &item, 1));
}

// Sizes are compared by their symbols, so a symbol must have the same definition in both programs.
static void define_symbols(Interpreter *in, const Type *type, uint64_t hash) {
    SymbolVec symbols = {0};
    type_collect_symbols(in->ctx, type, in->arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++) {
        const Symbol *symbol = symbols.items[i];
        uint64_t key = hash_pair(SALT_SYMBOL, symbol->index);
        if (symbol->name[0] == 's') // an input's size, which no node defines
            continue;
        bool defined = map_get(&in->program->repeats, key) != MAP_NONE;
        map_put(in->arena, &in->program->repeats, key, 0);
        if (!original_did(in, hash_pair(key, hash)) && !defined)
            note_difference(in, STATUS_FINDING, "%s gives %s a value that the original does not",
                            ref_node(in->site)->name, symbol->name);
    }
}

static bool is_tuple(const Interpreter *in, const Op *op, const Type *type) {
    if (type->kind != TYPE_UNKNOWN)
        return type->kind == TYPE_TUPLE;
    if (!in->frame.indexed[in->site.node])
        return false;
    if (op->n_results == 1 && ref_node(in->site)->op == op)
        return op->results[0].is_list;
    return true;
}

static bool is_untyped_scalar(const Interpreter *in, const CallRecord *record) {
    const Op *op = record->op;
    if (op_has(op, OP_SCALAR)) {
        for (uint32_t i = 0; i < record->count; i++)
            if (record->reads[i].seen.elements.meta)
                return false;
        return true;
    }
    return ref_node(in->site)->op == op && op->schema &&
           (op->n_results == 0 || (op->n_results == 1 && !op->results[0].is_tensor));
}

// A stride or an offset goes by what was read, since its annotation may be stale in any graph.
static AbsValue scalar_result(Interpreter *in, const CallRecord *record, const Type *type,
                              uint64_t hash) {
    bool by_value = (type->kind == TYPE_INT || type->kind == TYPE_BOOL) &&
                    type->value != DIM_UNKNOWN &&
                    !op_has(record->op, OP_READS_STRIDES | OP_READS_STORAGE);
    if (!by_value)
        return (AbsValue){ABS_SCALAR, hash, record_keep(in, record)};
    return (AbsValue){ABS_SCALAR, scalar_hash(type->value)};
}

static AbsTensor unallocated_result(Interpreter *in, const CallRecord *record, const Type *type,
                                    uint64_t hash) {
    AbsTensor result =
        tensor_of_type(in->mem, type, hash, hash_triple(SALT_ORDER, hash, record->order));
    const AbsTensor *like = record->like;
    if (like && !result.strides_known &&
        (result.meta->sizes_unknown ? like->meta->sizes_unknown
                                    : result.meta->shape == like->meta->shape))
        return (AbsTensor){NULL, like->meta->row_major, like->strides, like->order,
                           .distinct = true};
    return result;
}

static AbsValue tensor_result(Interpreter *in, const CallRecord *record, const Type *type,
                              uint64_t hash, uint32_t index) {
    AbsTensor unallocated = unallocated_result(in, record, type, hash);
    const Op *op = record->op;
    const ResultPlace *place =
        record->n_places ? &record->places[index < record->n_places ? index : 0] : NULL;
    if (place && place->within.storage) {
        const Dtype *from = place->within.meta->dtype, *to = unallocated.meta->dtype;
        bool converts = from && to && from != to && op_has(op, OP_MAY_ALIAS);
        ViewReach how = op_has(op, OP_READS_STORAGE) ? REACH_ADDRESSES : REACH_ELEMENTS;
        if (!converts || how == REACH_ADDRESSES)
            return tensor_as_value(
                opaque_view(in->mem, &place->within, unallocated, how, hash, true));
    }
    const TensorMeta *placed = unallocated.strides_known && type->offset
                                   ? meta_at_offset(in->mem, unallocated.meta, type->offset)
                                   : NULL;
    unallocated.meta = placed ? placed : unallocated.meta;
    hash = record->fill ? record->fill : hash;
    Elements value = op_has(record->op, OP_UNINITIALIZED) ? (Elements){NULL, unallocated.meta}
                     : in->algebra ? algebra_result(in, record, hash, unallocated.meta)
                                   : elements_atom(in->mem, hash, unallocated.meta, record);
    AbsTensor tensor = tensor_allocate(in->mem, unallocated, value);
    tensor.storage->pending = record->sent ? record : NULL;
    if (place && place->provenance)
        tensor.storage->provenance = place->provenance;
    return tensor_as_value(tensor);
}

// `call` is the node that has this result at `index`, or NULL.
static AbsValue make_result(Interpreter *in, const CallRecord *record, const Type *type,
                            uint64_t hash, const Node *call, uint32_t index) {
    if (is_tuple(in, record->op, type)) {
        AbsValue tuple = tuple_new(in, record, 0, false);
        tuple.hash = hash;
        return tuple;
    }
    if (op_has(record->op, OP_DATA_DEPENDENT | OP_CUSTOM | OP_HIGHER_ORDER) ||
        ref_node(in->site)->detail->n_binds)
        define_symbols(in, type, hash);
    type = checked_type(in, &(Annotation){type, hash + record->dtypes, record->order, call, index,
                                          .allocates = true});
    if (type->kind == TYPE_UNKNOWN ? is_untyped_scalar(in, record) : !type_is_tensor(type))
        return scalar_result(in, record, type, hash);
    return tensor_result(in, record, type, hash, index);
}

// After t_, set_ or resize_ the tensor may show any part of its storage, or of the other operand's.
static AbsValue reshaped_in_place(Interpreter *in, const CallRecord *record) {
    for (uint32_t i = 1; i < in->call->operands.count; i++)
        if (in->call->operands.items[i].val.kind == ABS_TENSOR)
            VEC_PUSH(in->arena, in->program->escaped, in->call->operands.items[i].val);
    AbsTensor tensor = in->call->operands.items[0].val.tensor;
    const Type *type =
        checked_type(in, &(Annotation){ref_node(in->site)->type, record->key, .stale = true});
    AbsTensor unallocated = tensor_of_type(in->mem, type, record->key, record->key);
    AbsValue result = tensor_as_value(
        opaque_view(in->mem, &tensor, unallocated, REACH_ADDRESSES, record->key, true));
    // It is the operand itself that changes, under each name that an in-place op has given it.
    const Graph *g = in->site.graph;
    for (NodeId id = in->call->operands.items[0].node; id != NO_NODE && --in->mem->budget > 0;) {
        in->frame.values[id] = result;
        if (id < g->n_inputs)
            VEC_PUSH(in->arena, in->program->escaped, result);
        id = op_has(g->nodes[id].op, OP_MUTATES) ? node_operand_at(&g->nodes[id], 0) : NO_NODE;
    }
    return result;
}

static const Operand *operand_with_alias(const Interpreter *in, char alias) {
    for (uint32_t i = 0; alias && i < in->call->operands.count; i++) {
        const Operand *operand = &in->call->operands.items[i];
        int index = operand->written && operand->parameter
                        ? op_param_index(in->call->op, operand->parameter)
                        : -1;
        if (index >= 0 && in->call->op->params[index].alias == alias)
            return operand;
    }
    return NULL;
}

// Result `index` of an op that returns what it wrote. False if it is a result of its own.
static bool returned_operand(Interpreter *in, const CallRecord *record, uint32_t index,
                             AbsValue *result) {
    const Operand *first = operand_with_alias(in, record->op->results[index].alias);
    if (!first)
        return false;
    *result = first->in_list ? tuple_new(in, record, 0, false) : first->val;
    const Operand *end = in->call->operands.items + in->call->operands.count;
    for (const Operand *o = first; first->in_list && o < end && o->parameter == first->parameter;
         o++)
        tuple_set(in, result, &INT_VALUE(o->index), o->val);
    return true;
}

void call_return_written(Interpreter *in, const AbsValue *tuple) {
    AbsValue item;
    for (uint32_t i = 0; tuple->record->writes && i < tuple->record->op->n_results; i++)
        if (returned_operand(in, tuple->record, i, &item))
            tuple_set(in, tuple, &INT_VALUE(tuple->tuple.first + i), item);
}

AbsValue call_result(Interpreter *in, const CallRecord *record) {
    const Op *op = record->op;
    const Node *node = ref_node(in->site);
    if (op_has(op, OP_RESHAPES_IN_PLACE) && record->count &&
        in->call->operands.items->val.kind == ABS_TENSOR)
        return reshaped_in_place(in, record);
    AbsValue result;
    if (record->writes && op->n_results == 1 && returned_operand(in, record, 0, &result))
        return result;
    result = make_result(in, record, node->type, record->key, node, 0);
    if (result.kind == ABS_TUPLE)
        call_return_written(in, &result);
    return result;
}

AbsValue tuple_item(Interpreter *in, const AbsValue *tuple) {
    const Node *node = ref_node(in->site);
    const Type *whole = in->site.graph->nodes[node->inputs[0]].type;
    Value key = node->call->args.items[1];
    if (key.kind == VALUE_INT && key.integer < 0)
        key.integer += whole->count;
    const AbsValue *made = memo_get(&in->items, item_hash(tuple->tuple.serial, &key));
    if (made)
        return *made;
    int64_t index = key.kind == VALUE_INT ? key.integer : -1;
    const Type *type = node->type;
    if (type->kind == TYPE_UNKNOWN && index >= 0 && index < whole->count)
        type = whole->items[index];
    Value own = index >= 0 ? INT_VALUE(index - tuple->tuple.first) : key;
    uint64_t hash = tuple->tuple.whole && index == tuple->tuple.first
                        ? tuple->hash
                        : item_hash(tuple->hash, &own);
    NodeRef site = tuple->record->site;
    bool direct = site.graph == in->site.graph && site.node == node->inputs[0];
    AbsValue item =
        make_result(in, tuple->record, type, hash, direct ? ref_node(site) : NULL, (uint32_t)index);
    tuple_set(in, tuple, &key, item);
    return item;
}
