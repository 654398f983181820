// Ops that only move bytes: clones, `copy`, and the ops whose arguments make them a clone.
#include "check/equiv/machine.h"

static bool all_equal(const Value *list, int64_t wanted) {
    for (uint32_t i = 0; value_is_sequence(list) && i < list->count; i++)
        if (value_int(&list->items[i], wanted + 1) != wanted)
            return false;
    return value_is_sequence(list);
}

static bool is_rounding(const Op *op) {
    return op_is(op, "aten.ceil.default") || op_is(op, "aten.floor.default") ||
           op_is(op, "aten.round.default") || op_is(op, "aten.trunc.default");
}

bool may_be_plain_copy(const Op *op) {
    return op->code == OP_CLONE || op->code == OP_CAST || op->code == OP_CAT || is_rounding(op) ||
           op_is(op, "aten.repeat.default") || op_is(op, "aten.constant_pad_nd.default") ||
           op_is(op, "aten.pow.Tensor_Scalar") || op_is(op, "prims.device_put.default") ||
           op_is(op, "aten.lift_fresh_copy.default") || op_is(op, "aten.alias_copy.default");
}

static bool is_clone(const Op *op) {
    return op->code == OP_CLONE || text_is(op->brief, "lift_fresh_copy") ||
           text_is(op->brief, "alias_copy");
}

// Whether its arguments leave the elements as they are, provided that it keeps their type.
static bool keeps_elements(const Node *node, const Grid *source) {
    const Op *op = node->op;
    if (is_clone(op) || op->code == OP_CAT || text_is(op->brief, "device_put"))
        return true;
    if (op->code == OP_CAST) {
        const Value *dtype = node_arg(node, "dtype");
        return !dtype || dtype->kind == VALUE_NONE ||
               (dtype->kind == VALUE_DTYPE && dtype->dtype == source->dtype);
    }
    if (is_rounding(op))
        return source->dtype && source->dtype->kind <= DTYPE_UINT;
    if (text_is(op->brief, "pow"))
        return value_int(node_param(node, 1), 0) == 1;
    return all_equal(node_param(node, 1), text_is(op->brief, "repeat"));
}

// The type of the running node, which copies `source`.
static const Type *copy_type(Machine *m, const Tensor *source) {
    const Node *node = site_node(m->site);
    uint64_t result = name_pair(MAP_PAIR(node->op->index, node->call->index), source->grid->shape);
    uint64_t strides = source->real ? source->grid->exact : source->strides;
    return type_trusted(m, &(Claim){node->type, result, strides, node, .allocates = true});
}

static const char *memory_format(const Node *node) {
    const Value *format = node_arg(node, "memory_format");
    bool given = format && format->kind == VALUE_ENUM && !text_is(format->text, "preserve_format");
    return given ? format->text : NULL;
}

static Tensor copy_outline(Machine *m, const Node *node, const Type *type, const Tensor *source) {
    const Op *op = node->op;
    const char *format = memory_format(node);
    const Grid *grid = source->grid, *own = grid_of_type(m, type);
    bool keeps_order = !format && op->code != OP_CAT && !text_is(op->brief, "repeat") &&
                       !text_is(op->brief, "constant_pad_nd") &&
                       !text_is(op->brief, "lift_fresh_copy") && !text_is(op->brief, "alias_copy");
    bool annotated = own && own->shape == grid->shape && type_has_real_strides(type);
    if (keeps_order && source->real && grid->nested &&
        !(annotated && own->order == grid->order && (own->dense || !grid->dense)))
        return tensor_on_grid(grid_densified(m, grid));
    if (!grid->blind && text_is(format, "contiguous_format"))
        return tensor_on_grid(annotated && own->packed ? own : grid->row_major);
    if (annotated)
        return tensor_on_grid(own);
    uint64_t order = keeps_order ? source->order
                                 : name_triple(op_facts(m, op).name, format ? str_index(format) : 0,
                                               format ? 0 : source->order);
    return (Tensor){NULL, grid->row_major, name_pair(SALT_DENSE, order), order, .distinct = true};
}

Datum run_possible_copy(Machine *m) {
    const Node *node = site_node(m->site);
    const Datum *operand = node->n_inputs == 1 ? &m->frame.data[node->inputs[0]] : NULL;
    if (!operand || operand->kind != DATUM_TENSOR || !keeps_elements(node, operand->tensor.grid))
        return run_call(m);
    Tensor source = operand->tensor;
    const Type *type = copy_type(m, &source);
    const Grid *own = grid_of_type(m, type);
    // A clone of pinned or conjugated memory is neither.
    if (is_clone(node->op) ? own && !source.grid->blind && own->special != source.grid->special
                           : !own || own->shape != source.grid->shape)
        return run_call(m);
    if (text_is(node->op->brief, "device_put")) // to the device that it is on
        return datum_of_tensor(source);
    return datum_of_tensor(
        tensor_allocate(m, copy_outline(m, node, type, &source), tensor_held(m, &source)));
}

Tensor copy_for_writing(Machine *m, const Tensor *tensor) {
    if (!grid_repeats(tensor->grid))
        return tensor_duplicate(m, tensor);
    const Type *type = copy_type(m, tensor);
    const Grid *own = grid_of_type(m, type);
    bool annotated = own && own->shape == tensor->grid->shape && own->nested;
    Tensor outline = annotated ? tensor_outline(m, type, 0, tensor->order)
                               : tensor_on_grid(tensor->grid->row_major);
    return tensor_allocate(m, outline, tensor_held(m, tensor));
}

// PyTorch refuses, or garbles, a copy between tensors that overlap in part.
static bool vouch_for_copy(Machine *m, const Tensor *to, const Tensor *from, uint64_t *hazard) {
    bool same = tensor_coincide(m, to, from);
    Answer overlap = same ? ANSWER_NO : tensor_overlap(m, to, from);
    bool repeats = !same && to->real && grid_repeats(to->grid);
    if (overlap == ANSWER_NO && !repeats)
        return true;
    *hazard = name_triple(to->grid->name, from->grid->name, held_name(m, tensor_held(m, from)));
    if (!machine_precedent(m, *hazard)) {
        const Node *node = site_node(m->site), *nodes = m->site.graph->nodes;
        Str target = nodes[node->inputs[0]].name;
        if (repeats)
            machine_fault(m, STATUS_FINDING, "%s writes %s, whose elements share memory",
                          node->name, target);
        else
            machine_fault(m, overlap == ANSWER_YES ? STATUS_FINDING : STATUS_UNDECIDED,
                          "%s writes %s while it reads %s, which %s it", node->name, target,
                          nodes[node_operand(node, node_param(node, 1))].name,
                          overlap == ANSWER_YES ? "overlaps" : "may overlap");
    }
    return overlap == ANSWER_NO;
}

void copy_into(Machine *m, const Tensor *to, const Tensor *from, bool in_place) {
    uint64_t hazard = 0;
    Held value = held_fitted(m, tensor_held(m, from), to->grid);
    if (in_place && !vouch_for_copy(m, to, from, &hazard))
        value = held_atom(m, name_pair(hazard, held_name(m, tensor_held(m, to))), to->grid, NULL);
    tensor_write(m, to, value, in_place);
}

Datum run_copy(Machine *m) {
    const Node *node = site_node(m->site);
    const Value *source = node_param(node, 1);
    if (node_operand(node, source) == NO_NODE ||
        m->frame.data[node_operand(node, source)].kind != DATUM_TENSOR)
        return run_call(m);
    bool in_place = node->op->code == OP_COPY_;
    Tensor to = machine_tensor(m, 0), from = machine_tensor(m, source->slot);
    if (!in_place)
        to = copy_for_writing(m, &to);
    copy_into(m, &to, &from, in_place);
    return datum_of_tensor(to);
}
