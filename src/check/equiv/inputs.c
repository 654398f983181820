// The values that a graph is given: its inputs and constants.
#include "check/equiv/algebra.h"
#include "check/equiv/call.h"

// Tensors with the same storage number lie in one storage.
static AbsTensor given_tensor(Interpreter *in, const Node *node, uint64_t hash) {
    AbsTensor tensor = tensor_of_type(in->mem, node->type, hash, hash);
    const TensorMeta *placed =
        tensor.strides_known ? meta_at_offset(in->mem, tensor.meta, node->type->offset) : NULL;
    tensor.meta = placed ? placed : tensor.meta;
    if (!tensor.strides_known) // they may have gaps, unlike those of its clone
        tensor.strides = hash;
    uint32_t number = node->detail->storage;
    uint64_t key = hash_pair(SALT_STORAGE, number);
    tensor.storage = number ? memo_get(&in->program->attrs, key) : NULL;
    if (!tensor.storage) {
        tensor.storage = storage_new(in->mem, contents_atom(in->arena, hash, NULL, in->site), NULL);
        tensor.storage->extent = number ? NULL : tensor.meta;
        tensor.storage->provenance = tensor.strides_known || number ? 0 : hash;
    }
    if (!number)
        return tensor;
    memo_put(in->arena, &in->program->attrs, key, tensor.storage);
    return placed ? tensor : opaque_view(in->mem, &tensor, tensor, REACH_ADDRESSES, hash, false);
}

static AbsValue given_value(Interpreter *in, const Node *node, uint64_t hash) {
    const Type *type = node->type;
    if (type_is_tensor(type) || (type->kind == TYPE_UNKNOWN && !node->detail->subgraph))
        return tensor_as_value(given_tensor(in, node, hash));
    bool by_value =
        (type->kind == TYPE_INT || type->kind == TYPE_BOOL) && type->value != DIM_UNKNOWN;
    return (AbsValue){ABS_SCALAR, by_value ? scalar_hash(type->value) : hash};
}

AbsValue *make_inputs(Interpreter *in, const Graph *g, Salt salt) {
    AbsValue *inputs = NEW_RAW(in->arena, AbsValue, g->n_inputs);
    NodeRef running = in->site;
    for (NodeId id = 0; id < g->n_inputs; id++) {
        in->site = (NodeRef){g, id};
        inputs[id] = given_value(in, &g->nodes[id], hash_pair(salt, id));
    }
    in->site = running;
    return inputs;
}

bool input_is_backward(const Node *input) {
    return input->role == ROLE_TANGENT || input->role == ROLE_BACKWARD_SEED ||
           input->role == ROLE_BACKWARD_STATE;
}

// Whether two attrs of one name hold the same elements, as far as they say.
static bool is_same_constant(Interpreter *in, const Node *original, const Node *attr) {
    const NodeDetail *a = original->detail, *b = attr->detail;
    if (types_conflict(original->type, attr->type))
        return false;
    if (a->data && b->data)
        return a->data == b->data;
    if (a->digest && b->digest)
        return a->digest == b->digest;
    if (a->data || b->data || a->digest || b->digest)
        note_doubt(in, "the constant %s may differ: %s lacks its elements", attr->name,
                   b->data || (b->digest && !a->data) ? "the original" : "the rewrite");
    else if (in->two_files && !in_original(in) && type_is_tensor(attr->type))
        note_assumption(
            in, "assumed-constant",
            "neither graph has the elements of the constant %s: assuming that they are the same",
            attr->name);
    return true;
}

static const AbsValue *add_constant(Interpreter *in, uint64_t hash, AbsValue val,
                                    bool owns_storage) {
    if (val.kind == ABS_TENSOR) {
        AbsStorage *storage = val.tensor.storage;
        const CutPoint *folded =
            in->cuts ? memo_get(in->cuts, fingerprint_or_0(storage->now)) : NULL;
        if (folded) {
            storage->now = storage->forward_only = in->mem->ones;
            storage->scale = scale_of(in->mem, folded->number, false);
        }
        storage->root->constant |= owns_storage;
        VEC_PUSH(in->arena, in->program->constants,
                 (Constant){in->site, hash, val, value_read(in, &val)});
    }
    return memo_put(in->arena, &in->program->attrs, hash, NEW_COPY(in->arena, AbsValue, &val, 1));
}

AbsValue load_attr(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const NodeDetail *detail = node->detail;
    uint64_t hash = hash_triple(SALT_ATTR, in->frame.scope,
                                str_index(detail->target ? detail->target : node->name));
    const Node *first = memo_get(&in->original.attrs, hash);
    if (!first)
        memo_put(in->arena, &in->original.attrs, hash, node);
    else if (is_same_constant(in, first, node))
        node = first;
    else
        hash = hash_triple(hash, node->type->index,
                           MAP_KEY(detail->data ? detail->data : detail->digest));
    const AbsValue *val = memo_get(&in->program->attrs, hash);
    return *(val ? val
                 : add_constant(in, hash, given_value(in, node, hash), !node->detail->storage));
}

AbsTensor subgraph_constant(Interpreter *in, uint64_t hash) {
    const AbsValue *val = memo_get(&in->program->attrs, hash);
    val = val ? val
              : add_constant(in, hash, tensor_as_value(tensor_token(in->mem, hash, NULL)), true);
    return val->tensor;
}
