// The ways to fill a tensor with a number.
#include "check/equiv/call.h"

#include <stdlib.h>

FillKind op_fill(const Op *op) {
    static const struct {
        const char *name;
        FillKind fill;
    } table[] = {
        {"aten.zeros", FILL_ZERO},        {"aten.zeros_like", FILL_ZERO},
        {"aten.new_zeros", FILL_ZERO},    {"aten.zero", FILL_ZERO},
        {"aten.zero_", FILL_ZERO},        {"aten.ones", FILL_ONE},
        {"aten.ones_like", FILL_ONE},     {"aten.new_ones", FILL_ONE},
        {"aten.full", FILL_GIVEN},        {"aten.full_like", FILL_GIVEN},
        {"aten.new_full", FILL_GIVEN},    {"aten.scalar_tensor", FILL_GIVEN},
        {"aten.fill.Scalar", FILL_GIVEN}, {"aten.fill_.Scalar", FILL_GIVEN},
    };
    for (uint32_t i = 0; i < COUNT_OF(table); i++)
        if (op_is(op, table[i].name) && !text_ends(op->name, "out"))
            return table[i].fill;
    return FILL_NONE;
}

static const Value *given_number(const Node *node) {
    const Value *v = node_arg(node, "fill_value");
    v = v ? v : node_arg(node, "value");
    return v ? v : node_arg(node, "s");
}

uint64_t fill_hash(Interpreter *in, FillKind fill) {
    const Node *node = ref_node(in->site);
    if (node->op != in->call->op || !type_is_tensor(node->type))
        return 0;
    const Value *given = fill == FILL_GIVEN ? given_number(node) : NULL;
    Value number = given ? *given : INT_VALUE(fill == FILL_ONE);
    // A false annotation can only choose between two spellings of the same number.
    if (number.kind == VALUE_BOOL || number.kind == VALUE_INT)
        number = node->type->dtype->kind == DTYPE_FLOAT && llabs(number.integer / 2) < INT32_MAX
                     ? FLOAT_VALUE((double)number.integer)
                     : INT_VALUE(number.integer);
    else if (number.kind != VALUE_FLOAT)
        return 0;
    return hash_pair(SALT_FILL, constant_hash(&number)) | 1;
}

bool fill_number(const Node *node, FillKind fill, double *number) {
    const Value *given = fill == FILL_GIVEN ? given_number(node) : &INT_VALUE(fill == FILL_ONE);
    *number = value_number(given, 0);
    return given && (given->kind == VALUE_FLOAT ||
                     llabs(value_int(given, INT64_MAX) / 2) < INT64_C(1) << 52);
}
