#include "check/labels.h"

#include "ir/call.h"
#include "support/hash.h"

static uint64_t label_text(uint64_t label, Str text) {
    return hash_mix(label, text ? str_index(text) + UINT64_C(1) : 0);
}

uint32_t number_in_order(Arena *arena, Map *seen, uint64_t key) {
    uint32_t next = seen->count, *slot = map_slot(arena, seen, key);
    if (*slot == MAP_NONE)
        *slot = next;
    return *slot;
}

static uint64_t scramble(uint64_t a, uint64_t b) {
    return hash_mix(hash_mix(hash_mix(1, a), b), 1);
}

static uint64_t atom_hash(Labeller *l, const DimAtom *atom) {
    if (atom->symbol) // its first letter says whether it is a size, and so positive
        return scramble(number_in_order(l->arena, &l->symbols, MAP_KEY(atom->symbol)),
                        (uint8_t)atom->symbol->name[0]);
    uint64_t hash = digest_bytes(atom->function, strlen(atom->function)).low, unordered = 0;
    bool commutes = text_is(atom->function, "Max") || text_is(atom->function, "Min");
    for (uint32_t i = 0; i < atom->count; i++)
        unordered += scramble(commutes ? 0 : i, label_dim(l, atom->args[i]));
    return scramble(hash, unordered);
}

// Terms and factors are summed, since their order follows the symbols' names.
uint64_t label_dim(Labeller *l, Dim d) {
    if (!dim_is_symbolic(d))
        return scramble(0, (uint64_t)d);
    uint32_t index = map_get(&l->dims, (uint64_t)d), count;
    if (index != MAP_NONE)
        return l->dim_hashes.items[index];
    const DimTerm *terms = dim_terms(l->ctx, d, &count);
    uint64_t sum = 0;
    for (uint32_t t = 0; t < count; t++) {
        uint64_t factors = 0;
        for (uint32_t i = 0; i < terms[t].count; i++)
            factors += atom_hash(l, terms[t].atoms[i]);
        sum += scramble(factors, (uint64_t)terms[t].coefficient);
    }
    map_put(l->arena, &l->dims, (uint64_t)d, l->dim_hashes.count);
    VEC_PUSH(l->arena, l->dim_hashes, sum);
    return sum;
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

uint64_t label_call(Labeller *l, const Node *node) {
    uint64_t label = hash_mix(hash_mix(0, node->op->index), label_value(l, &node->call->args));
    bool in_table = l->by_kernel_table && node->detail->kernel;
    const Value *kwargs = &node->call->kwargs;
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str key = value_text(&kwargs->items[2 * i]);
        if (!in_table || !launch_is_index(key))
            label = hash_mix(label_text(label, key), label_value(l, &kwargs->items[2 * i + 1]));
    }
    if (in_table)
        label = label_text(label, node->detail->kernel->key);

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
