#include "check/labels.h"

#include "support/hash.h"

static uint64_t label_text(uint64_t label, Str text) {
    return hash_mix(label, text ? str_index(text) + UINT64_C(1) : 0);
}

// Sums leave out the order of terms and factors, which depends on the symbols' names.
static uint64_t label_dim(Labeller *l, Dim d) {
    if (!dim_is_symbolic(d))
        return hash_mix(1, (uint64_t)d);
    uint32_t count;
    const DimTerm *terms = dim_terms(l->ctx, d, &count);
    uint64_t total = 0;
    for (const DimTerm *term = terms; term < terms + count; term++) {
        uint64_t product = 0;
        for (uint32_t i = 0; i < term->count; i++) {
            const DimAtom *atom = term->atoms[i];
            uint64_t label = label_text(2, atom->function);
            if (atom->symbol) {
                uint32_t *number = map_slot(l->arena, &l->symbols, atom->symbol->index);
                *number = *number == MAP_NONE ? l->symbols.count : *number;
                label = hash_mix(3, *number);
            }
            for (uint32_t a = 0; a < atom->count; a++)
                label = hash_mix(label, label_dim(l, atom->args[a]));
            product += hash_mix(label, 4);
        }
        total += hash_mix(hash_mix(5, product), (uint64_t)term->coefficient);
    }
    return total;
}

// Without its index, since each rank of a job has a device of its own.
static uint64_t label_device(const Labeller *l, Str device) {
    return l->by_devices ? hash_bytes(device, strcspn(device, ":")) : 0;
}

Str main_device(const Graph *g) {
    Str found = NULL;
    for (NodeId n = 0; n < g->count && (!found || text_is(found, "cpu")); n++)
        found = g->nodes[n].type->device ? g->nodes[n].type->device : found;
    return found ? intern_n(g->ctx, found, strcspn(found, ":")) : NULL;
}

static uint64_t label_value(Labeller *l, const Value *v) {
    if (v->kind == VALUE_SYMBOLIC)
        return label_dim(l, v->dim);
    if (v->kind == VALUE_OPERAND)
        return VALUE_OPERAND;
    if (v->kind == VALUE_DEVICE)
        return label_device(l, v->text);
    if (v->kind < VALUE_LIST)
        return value_hash(0, v);
    uint64_t label = hash_mix(value_is_sequence(v) ? VALUE_LIST : v->kind, v->count);
    for (uint32_t i = 0; i < value_width(v); i++)
        label = hash_mix(label, label_value(l, &v->items[i]));
    return label;
}

// The verifier bounds the nesting of subgraphs.
static uint64_t label_subgraph(Labeller *l, const Graph *g) {
    uint32_t index = map_get(&l->subgraphs, MAP_KEY(g));
    if (index != MAP_NONE)
        return l->subgraph_labels.items[index];
    uint64_t label = 0;
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        label = hash_mix(label, label_call(l, node));
        label = hash_mix(label, node->n_inputs);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            label = hash_mix(label, node->inputs[slot]);
    }
    map_put(l->arena, &l->subgraphs, MAP_KEY(g), l->subgraph_labels.count);
    VEC_PUSH(l->arena, l->subgraph_labels, label);
    return label;
}

uint64_t label_call(Labeller *l, const Node *node) {
    uint64_t label = hash_mix(hash_mix(0, node->op->index), label_value(l, &node->call->args));
    bool in_table = l->by_kernel_table && node->detail->kernel;
    const Value *kwargs = &node->call->kwargs;
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str key = value_text(&kwargs->items[2 * i]);
        if (!in_table || (!text_is(key, "kernel_idx") && !text_is(key, "constant_args_idx")))
            label = hash_mix(label_text(label, key), label_value(l, &kwargs->items[2 * i + 1]));
    }
    if (in_table)
        label = label_text(label, node->detail->kernel->key);
    if (l->by_bodies && node->detail->subgraph)
        label = hash_mix(label, label_subgraph(l, node->detail->subgraph));
    return label;
}

void label_type(Labeller *l, const Type *type, uint64_t labels[TYPE_LABELS]) {
    labels[0] = labels[1] = labels[2] = 0;
    if (type_is_scalar(type) && type->value != DIM_UNKNOWN)
        labels[0] = hash_mix(type->kind, label_dim(l, type->value));
    if (!type_is_tensor(type))
        return;
    labels[0] = hash_pointer(type->rank, type->dtype);
    for (uint32_t d = 0; d < type->rank; d++)
        labels[0] = hash_mix(labels[0], label_dim(l, type->sizes[d]));
    for (uint32_t d = 0; type->strides && d < type->rank; d++)
        if (type->sizes[d] != 1)
            labels[1] = hash_mix(labels[1], label_dim(l, type->strides[d]));
    if (type->device)
        labels[2] = label_device(l, type->device);
}
