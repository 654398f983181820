// The types of results. The first program's annotations are believed. The second's are only
// claims: a result has the type that the first gave it, or else the one that its op's rule infers.
#include "check/equiv/machine.h"

static const Type *without_strides(Machine *m, const Type *type) {
    if (!type_is_tensor(type) || !type->rank || !type->strides)
        return type;
    Type bare = *type;
    bare.strides = NULL;
    bare.offset = DIM_UNKNOWN;
    return type_intern(m->ctx, &bare);
}

// NULL for a sparse or conjugated tensor, of which the rules know nothing.
static const Type *operand_type(Machine *m, NodeId id) {
    const Datum *datum = &m->frame.data[id];
    const Type *annotated = m->site.graph->nodes[id].type;
    if (datum->kind == DATUM_SCALAR && type_is_scalar(annotated))
        return annotated; // see vouch_for_number
    if (datum->kind != DATUM_TENSOR || datum->tensor.grid->blind)
        return type_of_kind(m->ctx, TYPE_UNKNOWN);
    const Tensor *tensor = &datum->tensor;
    const Grid *grid = tensor->grid;
    if (grid->special && !text_is(grid->special, "pinned"))
        return NULL;
    return type_tensor(m->ctx, grid->dtype, grid->layout.rank, grid->layout.sizes,
                       tensor->real || !grid->layout.rank ? grid->layout.strides : NULL,
                       tensor->buffer->path ? DIM_UNKNOWN : grid->layout.offset, grid->device);
}

static bool asks_for_plain_memory(const Node *call) {
    const Value *layout = node_arg(call, "layout");
    return !value_int(node_arg(call, "pin_memory"), 0) &&
           (!layout || layout->kind != VALUE_ENUM || text_is(layout->text, "strided"));
}

const Type *type_inferred(Machine *m, const Node *call, uint32_t index) {
    if (!call || op_has(call->op, OP_HIGHER_ORDER) || !asks_for_plain_memory(call))
        return NULL;
    const Type **operands = NEW_RAW(m->arena, const Type *, call->n_inputs);
    for (uint32_t slot = 0; slot < call->n_inputs; slot++)
        if (!(operands[slot] = operand_type(m, call->inputs[slot])))
            return NULL;
    m->inference = m->inference ? m->inference : inference_new(m->ctx, m->arena);
    return infer_result(m->inference, call, operands, index);
}

// device="cuda" is whichever GPU is current, and only the annotation says which that is.
static const Type *on_claimed_gpu(Machine *m, const Type *type, const Claim *claim) {
    const Value *given = node_arg(claim->call, "device");
    Str claimed = claim->type->device;
    if (!type_is_tensor(type) || !given || given->kind != VALUE_DEVICE || !claimed ||
        strchr(given->text, ':') || !text_starts(claimed, given->text))
        return type;
    Type moved = *type;
    moved.device = claimed;
    return type_intern(m->ctx, &moved);
}

// `known` is the type that the result had when its operands had other strides, or NULL.
static const Type *work_out(Machine *m, const Claim *claim, const Type *known) {
    const Grid *before = known ? grid_of_type(m, known) : NULL;
    if (known && (!before || !type_has_real_strides(known)))
        return without_strides(m, known);
    const Type *inferred = type_inferred(m, claim->call, claim->index);
    if (!known && inferred)
        return on_claimed_gpu(m, inferred, claim);
    if (!known) {
        const Grid *claimed = grid_of_type(m, claim->type);
        bool as_twin = claimed && machine_precedent(m, name_pair(claim->result, claimed->shape));
        return as_twin ? without_strides(m, claim->type) : type_of_kind(m->ctx, TYPE_UNKNOWN);
    }
    const Grid *now = inferred ? grid_of_type(m, inferred) : NULL;
    bool settled = now && now->shape == before->shape && type_has_real_strides(inferred);
    // The rules and the tracer spell symbolic strides differently.
    bool same_order = grid_has_one_order(before) || (settled && now->order == before->order);
    if (claim->allocates && same_order &&
        (!settled || now->dense == before->dense || !mapping_is_static(before->read)))
        return known;
    return settled ? inferred : without_strides(m, known);
}

const Type *type_trusted(Machine *m, const Claim *claim) {
    const Type *stated = claim->stale ? without_strides(m, claim->type) : claim->type;
    uint32_t *slot = map_slot(m->arena, &m->result_keys, claim->result);
    bool is_first = machine_is_first(m);
    if (*slot == MAP_NONE && is_first) {
        *slot = m->results.count;
        VEC_PUSH(m->arena, m->results, (FirstResult){stated, claim->strides});
    }
    FirstResult first = *slot == MAP_NONE ? (FirstResult){0} : m->results.items[*slot];
    bool as_first = first.type && first.strides == claim->strides;
    // Two calls alike must get one type, if one of their annotations says less.
    if (as_first && (first.type == stated || !type_has_real_strides(stated) ||
                     !type_has_real_strides(first.type)))
        return first.type;
    uint64_t key = name_triple(SALT_TYPE, claim->result, claim->strides), index = 0;
    bool precedent = machine_precedent(m, name_pair(key, stated->index));
    if (!precedent && as_first)
        return first.type;
    if (!machine_recall(m, key, &index)) {
        index = machine_first(m, key, m->results.count);
        const Type *type = precedent ? stated : work_out(m, claim, first.type);
        VEC_PUSH(m->arena, m->results, (FirstResult){type});
    }
    return precedent ? stated : m->results.items[index].type;
}

// Views are worked out from the values with which their integer operands are annotated.
void vouch_for_number(Machine *m, const Datum *datum) {
    const Node *node = site_node(m->site);
    Dim claimed = node->type->value;
    bool is_scalar = datum->kind == DATUM_SCALAR;
    if (claimed == DIM_UNKNOWN || (is_scalar && datum->name == scalar_name(claimed)) ||
        machine_precedent(m, name_triple(SALT_DIM, datum->name, claimed)))
        return;
    const Type *inferred = is_scalar ? type_inferred(m, node, 0) : NULL;
    Dim computed = inferred && inferred->kind == TYPE_INT ? inferred->value : DIM_UNKNOWN;
    if (dim_same(size_pinned(m, computed), size_pinned(m, claimed)))
        return;
    Buf words = {.arena = m->arena};
    if (computed == DIM_UNKNOWN)
        buf_puts(&words, "a number that is not known");
    else
        dim_print(&words, m->ctx, computed);
    buf_puts(&words, ", but is annotated as ");
    dim_print(&words, m->ctx, claimed);
    machine_fault(m, STATUS_UNDECIDED, "%s computes %s", node->name, buf_text(&words));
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
