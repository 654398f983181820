// Ops that only move bytes: clones, `copy`, and the ops whose arguments make them a clone.
#include "check/equiv/run.h"

#include "check/equiv/algebra.h"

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

static bool may_be_plain_copy(const Op *op) {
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
static bool keeps_elements(const Node *node, const TensorMeta *source) {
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
static const Type *copy_type(Interpreter *in, const AbsTensor *source) {
    const Node *node = ref_node(in->site);
    uint64_t result = hash_pair(MAP_PAIR(node->op->index, node->call->index),
                                source->meta->shape + MAP_KEY(source->meta->dtype));
    uint64_t strides = source->strides_known ? source->meta->exact : source->strides;
    return checked_type(in, &(Annotation){node->type, result, strides, node, .allocates = true});
}

// Where its type has no strides, a clone's are those of any other clone in the same memory format.
static AbsTensor unallocated_copy(Interpreter *in, const Type *type, const AbsTensor *source) {
    const Node *node = ref_node(in->site);
    const TensorMeta *own = meta_of_type(in->mem, type);
    if (own && own->shape == source->meta->shape && type_has_real_strides(type))
        return tensor_on_meta(own);
    const Value *given = node_arg(node, "memory_format");
    Str format = given && given->kind == VALUE_ENUM ? given->text : NULL;
    if (!source->meta->sizes_unknown && text_is(format, "contiguous_format"))
        return tensor_on_meta(source->meta->row_major);
    if (format && !text_is(format, "preserve_format"))
        return tensor_without_strides(source->meta, hash_pair(SALT_ORDER, str_index(format)));
    bool keeps_order =
        node->op->code == OP_CLONE || node->op->code == OP_CAST || op_has(node->op, OP_POINTWISE);
    if (keeps_order && source->strides_known && source->meta->dense)
        return tensor_on_meta(source->meta);
    return tensor_without_strides(
        source->meta, keeps_order ? source->order : hash_pair(node->op->index, source->order));
}

AbsValue run_possible_copy(Interpreter *in) {
    const Node *node = ref_node(in->site);
    OpFacts *facts = op_facts(in, node->op);
    if (!facts->may_be_copy)
        facts->may_be_copy = may_be_plain_copy(node->op) && !op_has(node->op, OP_MUTATES) ? 1 : -1;
    const AbsValue *operand =
        facts->may_be_copy > 0 && node->n_inputs == 1 ? &in->frame.values[node->inputs[0]] : NULL;
    if (!operand || operand->kind != ABS_TENSOR || !keeps_elements(node, operand->tensor.meta))
        return run_call(in);
    AbsTensor source = operand->tensor;
    const Type *type = copy_type(in, &source);
    const TensorMeta *own = meta_of_type(in->mem, type);
    // A clone of pinned or conjugated memory is neither.
    if (is_clone(node->op)
            ? own && !source.meta->sizes_unknown && own->special != source.meta->special
            : !own || own->shape != source.meta->shape)
        return run_call(in);
    if (text_is(node->op->brief, "device_put")) // to the device that it is on
        return tensor_as_value(source);
    return tensor_as_value(tensor_allocate(in->mem, unallocated_copy(in, type, &source),
                                           tensor_elements(in->mem, &source)));
}

AbsTensor copy_for_writing(Interpreter *in, const AbsTensor *tensor) {
    if (!meta_repeats(tensor->meta))
        return tensor_duplicate(in->mem, tensor);
    const Type *type = copy_type(in, tensor);
    const TensorMeta *own = meta_of_type(in->mem, type);
    bool annotated = own && own->shape == tensor->meta->shape && own->injective;
    AbsTensor unallocated = annotated ? tensor_of_type(in->mem, type, 0, tensor->order)
                                      : tensor_on_meta(tensor->meta->row_major);
    return tensor_allocate(in->mem, unallocated, tensor_elements(in->mem, tensor));
}

// PyTorch refuses, or garbles, a copy between tensors that overlap in part.
static bool check_copy_overlap(Interpreter *in, const AbsTensor *to, const AbsTensor *from,
                               uint64_t *hazard) {
    bool same = tensor_coincide(in->mem, to, from);
    Answer overlap = same ? ANSWER_NO : tensor_overlap(in->mem, to, from);
    bool repeats = !same && to->strides_known && meta_repeats(to->meta);
    if (overlap == ANSWER_NO && !repeats)
        return true;
    *hazard = hash_triple(to->meta->hash, from->meta->hash, tensor_hash(in->mem, from));
    if (!original_did(in, *hazard)) {
        const Node *node = ref_node(in->site), *nodes = in->site.graph->nodes;
        Str target = nodes[node->inputs[0]].name;
        if (repeats)
            note_difference(in, STATUS_FINDING, "%s writes %s, whose elements share memory",
                            node->name, target);
        else
            note_difference(in, overlap == ANSWER_YES ? STATUS_FINDING : STATUS_UNDECIDED,
                            "%s writes %s while it reads %s, which %s it", node->name, target,
                            nodes[node_operand(node, node_param(node, 1))].name,
                            overlap == ANSWER_YES ? "overlaps" : "may overlap");
    }
    return overlap == ANSWER_NO;
}

void copy_into(Interpreter *in, const AbsTensor *to, const AbsTensor *from, bool in_place) {
    uint64_t hazard = 0;
    Elements value = elements_fitted(in->mem, tensor_elements(in->mem, from), to->meta);
    if (in->algebra)
        algebra_check_precision(in, value, to->meta->dtype);
    if (in_place && !check_copy_overlap(in, to, from, &hazard))
        value = elements_atom(in->mem, hash_pair(hazard, tensor_hash(in->mem, to)), to->meta, NULL);
    tensor_write(in->mem, to, value, in_place);
}

AbsValue run_copy(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Value *source = node_param(node, 1);
    if (node_operand(node, source) == NO_NODE ||
        in->frame.values[node_operand(node, source)].kind != ABS_TENSOR)
        return run_call(in);
    bool in_place = node->op->code == OP_COPY_;
    AbsTensor to = operand_tensor(in, 0), from = operand_tensor(in, source->slot);
    if (!in_place)
        to = copy_for_writing(in, &to);
    copy_into(in, &to, &from, in_place);
    return tensor_as_value(to);
}
