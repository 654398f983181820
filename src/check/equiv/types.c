// The types of results. The original's annotations are believed, and the rewrite's are not: there a
// result has the type that it has in the original, or else the one that its op's rule infers.
#include "check/equiv/interpreter.h"

// How a result was annotated when it was first made, and the `strides` of that annotation.
typedef struct KnownResult {
    const Type *type;
    uint64_t strides;
} KnownResult;

static const Type *without_strides(Interpreter *in, const Type *type) {
    if (!type_is_tensor(type) || !type->rank || !type->strides)
        return type;
    Type bare = *type;
    bare.strides = NULL;
    bare.offset = DIM_UNKNOWN;
    return type_intern(in->ctx, &bare);
}

// NULL for a sparse or conjugated tensor, of which the rules know nothing.
static const Type *operand_type(Interpreter *in, NodeId id) {
    const AbsValue *val = &in->frame.values[id];
    const Type *annotated = in->site.graph->nodes[id].type;
    if (val->kind == ABS_SCALAR && type_is_scalar(annotated))
        return annotated; // see check_annotated_int
    if (val->kind != ABS_TENSOR || val->tensor.meta->sizes_unknown)
        return type_of_kind(in->ctx, TYPE_UNKNOWN);
    const AbsTensor *tensor = &val->tensor;
    const TensorMeta *meta = tensor->meta;
    if (meta->special && !text_is(meta->special, "pinned"))
        return NULL;
    return type_tensor(in->ctx, meta->dtype, meta->layout.rank, meta->layout.sizes,
                       tensor->strides_known || !meta->layout.rank ? meta->layout.strides : NULL,
                       tensor->storage->provenance ? DIM_UNKNOWN : meta->layout.offset,
                       meta->device);
}

static bool asks_for_plain_memory(const Node *call) {
    const Value *layout = node_arg(call, "layout");
    return !value_int(node_arg(call, "pin_memory"), 0) &&
           (!layout || layout->kind != VALUE_ENUM || text_is(layout->text, "strided"));
}

// By the op's rule, from what the operands really are. NULL if that cannot tell.
static const Type *type_inferred(Interpreter *in, const Node *call, uint32_t index) {
    if (!call || op_has(call->op, OP_HIGHER_ORDER) || !asks_for_plain_memory(call))
        return NULL;
    const Type **operands = NEW_RAW(in->arena, const Type *, call->n_inputs);
    for (uint32_t slot = 0; slot < call->n_inputs; slot++)
        if (!(operands[slot] = operand_type(in, call->inputs[slot])))
            return NULL;

    return infer_result(in->inference, call, operands, index);
}

// device="cuda" is whichever GPU is current, and only the annotation says which that is.
static const Type *on_claimed_gpu(Interpreter *in, const Type *type, const Annotation *claim) {
    const Value *given = node_arg(claim->call, "device");
    Str claimed = claim->type->device;
    if (!type_is_tensor(type) || !given || given->kind != VALUE_DEVICE || !claimed ||
        strchr(given->text, ':') || !text_starts(claimed, given->text))
        return type;
    Type moved = *type;
    moved.device = claimed;
    return type_intern(in->ctx, &moved);
}

// Whether at most one dimension has several elements.
static bool meta_has_one_order(const TensorMeta *meta) {
    uint32_t wide = 0;
    for (uint32_t d = 0; d < meta->layout.rank; d++)
        wide += meta->layout.sizes[d] != 1;
    return wide < 2 && !meta->sizes_unknown;
}

// `known` is the type that the result had when its operands had other strides, or NULL.
static const Type *work_out(Interpreter *in, const Annotation *claim, const Type *known) {
    const TensorMeta *before = known ? meta_of_type(in->mem, known) : NULL;
    if (known && (!before || !type_has_real_strides(known)))
        return without_strides(in, known);
    const Type *inferred = type_inferred(in, claim->call, claim->index);
    if (!known && inferred)
        return on_claimed_gpu(in, inferred, claim);
    if (!known) {
        const TensorMeta *claimed = meta_of_type(in->mem, claim->type);
        bool as_twin = claimed && original_did(in, hash_pair(claim->result, claimed->shape));
        return as_twin ? without_strides(in, claim->type) : type_of_kind(in->ctx, TYPE_UNKNOWN);
    }
    const TensorMeta *now = inferred ? meta_of_type(in->mem, inferred) : NULL;
    bool settled = now && now->shape == before->shape && type_has_real_strides(inferred);
    // The rules and the tracer spell symbolic strides differently.
    bool same_order = meta_has_one_order(before) || (settled && now->order == before->order);
    if (claim->allocates && same_order &&
        (!settled || now->dense == before->dense || !mapping_is_static(before->read)))
        return known;
    return settled ? inferred : without_strides(in, known);
}

const Type *checked_type(Interpreter *in, const Annotation *claim) {
    const Type *stated = claim->stale ? without_strides(in, claim->type) : claim->type;
    Memo *types = &in->original.types;
    const KnownResult *first = memo_get(types, claim->result);
    if (!first && in_original(in)) {
        KnownResult made = {stated, claim->strides};
        memo_put(in->arena, types, claim->result, NEW_COPY(in->arena, KnownResult, &made, 1));
        return stated;
    }
    bool as_first = first && first->strides == claim->strides;
    // Two calls alike must get one type, if one of their annotations says less.
    if (as_first && (first->type == stated || !type_has_real_strides(stated) ||
                     !type_has_real_strides(first->type)))
        return first->type;
    uint64_t key = hash_triple(SALT_TYPE, claim->result, claim->strides);
    bool believed = original_did(in, hash_pair(key, stated->index));
    const Type *type = as_first ? first->type : memo_get(types, key);
    if (!type)
        type = memo_put(in->arena, types, key,
                        believed ? stated : work_out(in, claim, first ? first->type : NULL));
    return believed ? stated : type;
}

// Views are worked out from the values with which their integer operands are annotated.
void check_annotated_int(Interpreter *in, const AbsValue *val) {
    const Node *node = ref_node(in->site);
    Dim claimed = node->type->value;
    bool is_scalar = val->kind == ABS_SCALAR;
    if (claimed == DIM_UNKNOWN || (is_scalar && val->hash == scalar_hash(claimed)) ||
        original_did(in, hash_triple(SALT_DIM, val->hash, claimed)))
        return;
    const Type *inferred = is_scalar ? type_inferred(in, node, 0) : NULL;
    Dim computed = inferred && inferred->kind == TYPE_INT ? inferred->value : DIM_UNKNOWN;
    if (dim_same(with_fixed_symbols(in->mem, computed), with_fixed_symbols(in->mem, claimed)))
        return;
    Buf words = {.arena = in->arena};
    if (computed == DIM_UNKNOWN)
        buf_puts(&words, "a number that is not known");
    else
        dim_print(&words, in->ctx, computed);
    buf_puts(&words, ", but is annotated as ");
    dim_print(&words, in->ctx, claimed);
    note_difference(in, STATUS_UNDECIDED, "%s computes %s", node->name, buf_text(&words));
}

bool types_conflict(const Type *a, const Type *b) {
    if (a == b || a->kind == TYPE_UNKNOWN || b->kind == TYPE_UNKNOWN)
        return false;
    if (!type_is_tensor(a) || !type_is_tensor(b))
        return type_is_tensor(a) || type_is_tensor(b);
    if (a->dtype != b->dtype || !type_same_sizes(a, b))
        return true;
    for (uint32_t d = 0; a->strides && b->strides && d < a->rank; d++)
        if (a->sizes[d] != 1 && a->strides[d] != b->strides[d])
            return true;
    return a->device && b->device && a->device != b->device;
}
