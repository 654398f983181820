// What a call returns: tensors, scalars, and tuples, whose items are made when they are asked for.
#include "check/equiv/interpreter.h"

uint64_t item_hash(Interpreter *in, uint64_t tuple, const Value *key) {
    return hash_triple(SALT_ITEM, tuple, constant_hash(in, key));
}

AbsValue tuple_new(Interpreter *in, const CallRecord *record, uint32_t first, bool whole) {
    return (AbsValue){ABS_TUPLE, record->key, record_keep(in, record),
                      .tuple = {in->n_tuples++, first, whole}};
}

void tuple_set(Interpreter *in, const AbsValue *tuple, const Value *key, AbsValue item) {
    map_put(in->arena, &in->item_keys, item_hash(in, tuple->tuple.serial, key), in->items.count);
    VEC_PUSH(in->arena, in->items, item);
}

static bool is_data_dependent(const Symbol *symbol) {
    return symbol->name[0] != 's';
}

// Sizes are compared by their symbols, so a symbol must have the same definition in both programs.
static void define_symbols(Interpreter *in, const Type *type, uint64_t hash) {
    SymbolVec symbols = {0};
    type_collect_symbols(in->ctx, type, in->arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++) {
        const Symbol *symbol = symbols.items[i];
        uint64_t key = hash_pair(SALT_SYMBOL, symbol->index);
        if (!is_data_dependent(symbol))
            continue;
        bool defined = map_get(&in->program->repeats, key) != MAP_NONE;
        map_put(in->arena, &in->program->repeats, key, 0);
        if (in_original(in))
            original_did(in, hash_pair(key, hash));
        else if (!defined && !original_did(in, hash_pair(key, hash)))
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
    const TensorMeta *meta = meta_of_type(in, type);
    if (meta && type_has_real_strides(type))
        return tensor_on_meta(meta_at_offset(in, meta, record->n_aliases ? 0 : type->offset));
    if (record->like &&
        (meta ? meta->shape == record->like->meta->shape : record->like->meta->sizes_unknown)) {
        AbsTensor like = *record->like;
        return (AbsTensor){NULL, like.meta->row_major, like.strides, like.order, .distinct = true};
    }
    uint64_t order = hash_triple(SALT_ORDER, hash, record->order);
    AbsTensor unallocated = tensor_unallocated(in, type, hash, order);
    return (AbsTensor){NULL, unallocated.meta->row_major, hash_pair(SALT_DENSE, order), order,
                       .distinct = true};
}

static AbsValue tensor_result(Interpreter *in, const CallRecord *record, const Type *type,
                              uint64_t hash, uint32_t index) {
    AbsTensor unallocated = unallocated_result(in, record, type, hash);
    const AbsTensor *alias =
        record->n_aliases ? &record->alias[index < record->n_aliases ? index : 0] : NULL;
    if (alias && alias->meta->dtype && unallocated.meta->dtype != alias->meta->dtype &&
        unallocated.meta->dtype && op_has(record->op, OP_KNOWN) &&
        !op_has(record->op, OP_READS_STORAGE))
        alias = NULL;
    const ResultPlace *place = index < record->n_places ? &record->places[index] : NULL;
    alias = place && place->within.storage ? &place->within : alias;
    if (alias) {
        if (!unallocated.distinct && !meta_repeats(unallocated.meta))
            unallocated =
                (AbsTensor){NULL, unallocated.meta->row_major, hash, hash, .distinct = true};
        ViewReach how = op_has(record->op, OP_READS_STORAGE) ? REACH_ADDRESSES : REACH_ELEMENTS;
        return tensor_as_value(opaque_view(in, alias, unallocated, how, hash, true));
    }
    hash = record->fill ? record->fill : hash;
    Elements value = op_has(record->op, OP_UNINITIALIZED)
                         ? (Elements){NULL, unallocated.meta}
                         : elements_atom(in, hash, unallocated.meta, record);
    AbsTensor tensor = tensor_allocate(in, unallocated, value);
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
    type =
        checked_type(in, &(Annotation){type, hash, record->order, call, index, .allocates = true});
    if (type->kind == TYPE_UNKNOWN ? is_untyped_scalar(in, record) : !type_is_tensor(type))
        return scalar_result(in, record, type, hash);
    return tensor_result(in, record, type, hash, index);
}

AbsValue call_result(Interpreter *in, const CallRecord *record, uint64_t hash) {
    return make_result(in, record, ref_node(in->site)->type, hash, ref_node(in->site), 0);
}

AbsValue tuple_item(Interpreter *in, const AbsValue *tuple) {
    const Node *node = ref_node(in->site);
    const Type *whole = in->site.graph->nodes[node->inputs[0]].type;
    Value key = node->call->args.items[1];
    if (node->n_inputs > 1)
        return run_call(in);
    if (key.kind == VALUE_INT && key.integer < 0)
        key.integer += whole->count;
    uint32_t made = map_get(&in->item_keys, item_hash(in, tuple->tuple.serial, &key));
    if (made != MAP_NONE)
        return in->items.items[made];
    int64_t index = key.kind == VALUE_INT ? key.integer : -1;
    const Type *type = node->type;
    if (type->kind == TYPE_UNKNOWN && index >= 0 && index < whole->count)
        type = whole->items[index];
    Value own = index >= 0 ? INT_VALUE(index - tuple->tuple.first) : key;
    uint64_t hash = tuple->tuple.whole && index == tuple->tuple.first
                        ? tuple->hash
                        : item_hash(in, tuple->hash, &own);
    NodeRef site = tuple->record->site;
    bool direct = site.graph == in->site.graph && site.node == node->inputs[0];
    AbsValue item =
        make_result(in, tuple->record, type, hash, direct ? ref_node(site) : NULL, (uint32_t)index);
    tuple_set(in, tuple, &key, item);
    return item;
}
