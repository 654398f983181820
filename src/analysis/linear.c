#include "analysis/linear.h"

// An op's leading arguments: + is a term, so scaled or zero; * is a factor, of which exactly one is
// scaled. No other argument may be scaled.
static const char *const rules[][2] = {
    {"+", " alias detach view _unsafe_view reshape permute transpose t expand squeeze unsqueeze "
          "slice select split split_with_sizes unbind getitem clone convert_element_type _to_copy "
          "neg sum mean cat cumsum flip rev gather index div _softmax_backward_data "
          "_log_softmax_backward_data "},
    {"++", " add sub slice_scatter select_scatter "},
    {".++", " where "},
    {"+.+", " masked_fill constant_pad_nd index_put "},
    {"+..+", " scatter scatter_add "},
    {"**", " mul mm bmm "},
};

static const char *rule_of(const Op *op) {
    size_t length = strlen(op->brief);
    for (size_t i = 0; length && i < COUNT_OF(rules); i++)
        for (const char *at = rules[i][1]; (at = strstr(at + 1, op->brief));)
            if (at[-1] == ' ' && at[length] == ' ')
                return rules[i][0];
    return NULL;
}

static bool is_zero(const Graph *g, const Node *node, const Value *v) {
    for (NodeId id; (id = node_operand(node, v)) != NO_NODE;) {
        node = &g->nodes[id];
        v = op_is(node->op, "aten.full")            ? node_arg(node, "fill_value")
            : op_is(node->op, "aten.scalar_tensor") ? node_arg(node, "s")
                                                    : NULL;
    }
    return value_number(v, 1) == 0;
}

// Adds the operands in `v` that are scaled to *count. False if another is not zero.
static bool is_term(const Graph *g, const Node *node, const Value *v, const bool *scaled,
                    uint32_t *count) {
    if (value_is_sequence(v)) {
        for (uint32_t i = 0; i < v->count; i++)
            if (!is_term(g, node, &v->items[i], scaled, count))
                return false;
        return true;
    }
    NodeId id = node_operand(node, v);
    *count += id != NO_NODE && scaled[id];
    return (id != NO_NODE && scaled[id]) || is_zero(g, node, v);
}

static bool is_wide_float(const Type *type) {
    type = type->kind == TYPE_TUPLE && type->count ? type->items[0] : type;
    return type_is_tensor(type) && type->dtype->kind == DTYPE_FLOAT &&
           (type->dtype->bytes > 2 || text_is(type->dtype->name, "bfloat16"));
}

bool node_is_linear(const Graph *g, NodeId id, const bool *scaled) {
    const Node *node = &g->nodes[id];
    const char *rule = rule_of(node->op);
    const Value *rounding = node_arg(node, "rounding_mode");
    if (!rule || !op_has(node->op, OP_KNOWN) || op_has(node->op, OP_CUSTOM | OP_SCALAR) ||
        node->op->code == OP_VIEW_DTYPE || !is_wide_float(node->type) ||
        (rounding && rounding->kind != VALUE_NONE) || node_arg(node, "reduce"))
        return false;
    uint32_t total = 0, allowed = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        total += scaled[node->inputs[slot]];
    for (uint32_t i = 0; rule[i]; i++)
        if (rule[i] != '.' && !is_term(g, node, node_param(node, i), scaled, &allowed) &&
            rule[i] == '+')
            return false;
    return total && allowed == total && (rule[0] != '*' || total == 1);
}
