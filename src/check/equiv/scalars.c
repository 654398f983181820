// The ways to fill a tensor with a number.
#include "check/equiv/machine.h"

#include <stdlib.h>

Filling op_filling(const Op *op) {
    static const struct {
        const char *name;
        Filling filling;
    } table[] = {
        {"aten.zeros", FILLING_ZERO},        {"aten.zeros_like", FILLING_ZERO},
        {"aten.new_zeros", FILLING_ZERO},    {"aten.zero", FILLING_ZERO},
        {"aten.zero_", FILLING_ZERO},        {"aten.ones", FILLING_ONE},
        {"aten.ones_like", FILLING_ONE},     {"aten.new_ones", FILLING_ONE},
        {"aten.full", FILLING_GIVEN},        {"aten.full_like", FILLING_GIVEN},
        {"aten.new_full", FILLING_GIVEN},    {"aten.scalar_tensor", FILLING_GIVEN},
        {"aten.fill.Scalar", FILLING_GIVEN}, {"aten.fill_.Scalar", FILLING_GIVEN},
    };
    for (uint32_t i = 0; i < COUNT_OF(table); i++)
        if (op_is(op, table[i].name) && !text_ends(op->name, "out"))
            return table[i].filling;
    return FILLING_NONE;
}

// Whether the arguments give the sizes and dtype that the result is annotated with.
static bool makes_its_type(Machine *m, const Node *node) {
    const Type *type = node->type;
    const Value *dtype = node_arg(node, "dtype"), *size = node_arg(node, "size");
    const Operand *first = m->call.operands.count ? m->call.operands.items : NULL;
    const Grid *like = first && first->datum.kind == DATUM_TENSOR ? first->datum.tensor.grid : NULL;
    if (!type_is_tensor(type) || (like && like->blind))
        return false;
    if (dtype && dtype->kind == VALUE_DTYPE ? dtype->dtype != type->dtype
                                            : like && like->dtype != type->dtype)
        return false;
    if (type->rank != (size ? size->count : like ? like->layout.rank : 0))
        return false;
    for (uint32_t d = 0; d < type->rank; d++)
        if (!dim_same(type->sizes[d], size ? node_dim(m->site.graph, node, value_at(size, d))
                                           : like->layout.sizes[d]))
            return false;
    return true;
}

static const Value *given_number(const Node *node) {
    const Value *v = node_arg(node, "fill_value");
    v = v ? v : node_arg(node, "value");
    return v ? v : node_arg(node, "s");
}

uint64_t filling_name(Machine *m, Filling filling) {
    const Node *node = site_node(m->site);
    if (node->op != m->call.op || !makes_its_type(m, node))
        return 0;
    const Value *given = filling == FILLING_GIVEN ? given_number(node) : NULL;
    Value number = given ? *given : INT_VALUE(filling == FILLING_ONE);
    if (number.kind == VALUE_BOOL || number.kind == VALUE_INT)
        number = node->type->dtype->kind == DTYPE_FLOAT && llabs(number.integer / 2) < INT32_MAX
                     ? FLOAT_VALUE((double)number.integer)
                     : INT_VALUE(number.integer);
    else if (number.kind != VALUE_FLOAT)
        return 0;
    return name_pair(SALT_FILLING, constant_name(m, &number)) | 1;
}
