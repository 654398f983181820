// Each dimension of a node's tensors gets a label, as in einsum. The rows are a set of labels, and
// the op must not work along any of them, unless it reduces them all.
#include "passes/chunk/placement.h"

#include "ir/effects.h"
#include "support/limits.h"

typedef enum OpClass {
    CLASS_NONE,
    CLASS_BROADCAST, // labels are the result's dimensions, counted from the right
    CLASS_ALONG,     // labels are the first operand's dimensions; a tensor may lack those `along`
    CLASS_REDUCTION, // the same, and the result has size 1 in those that it keeps
    CLASS_PERMUTE,
    CLASS_MATMUL, // labels are the result's dimensions, and then the one that is summed
} OpClass;

typedef struct Labels {
    const Graph *g;
    const Node *node;
    OpClass kind;
    uint32_t rank; // of the tensor whose dimensions are the labels
    DimSet along;
} Labels;

enum { NO_LABEL = LIMIT_RANK - 1 };

static const char *const NO_RULE = "is not known to treat each row by itself";
static const char *const MIXES = "works across rows";

static bool is_among(const Op *op, const char *const *names) {
    while (*names && !op_is(op, *names))
        names++;
    return *names;
}

#define OP_AMONG(op, ...) is_among(op, (const char *const[]){__VA_ARGS__, NULL})

bool op_reshapes(const Op *op) {
    return op->code == OP_VIEW || op->code == OP_RESHAPE || op->code == OP_SQUEEZE ||
           op->code == OP_UNSQUEEZE;
}

bool op_is_matmul(const Op *op) {
    return OP_AMONG(op, "aten.mm.default", "aten.addmm.default", "aten.bmm.default");
}

const Type *leading_type(const Type *type) {
    return type->kind == TYPE_TUPLE && type->count ? type->items[0] : type;
}

static OpClass class_of(const Op *op) {
    if (op_has(op, OP_CUSTOM | OP_READS_STRIDES | OP_READS_STORAGE))
        return CLASS_NONE;
    if (op_has(op, OP_POINTWISE) || op->code == OP_ALIAS || op->code == OP_CAST ||
        op->code == OP_COPY || op->code == OP_EXPAND || op->code == OP_GETITEM ||
        OP_AMONG(op, "aten.full.default", "aten.full_like", "aten.zeros_like", "aten.ones_like"))
        return CLASS_BROADCAST;
    if (op_has(op, OP_REDUCTION))
        return CLASS_REDUCTION;
    if (OP_AMONG(op, "aten.permute", "aten.t", "aten.transpose.int"))
        return CLASS_PERMUTE;
    if (OP_AMONG(op, "aten.slice", "aten.select", "aten.split", "aten.split_with_sizes",
                 "aten.unbind", "aten.cat", "aten.slice_scatter", "aten.select_scatter",
                 "aten.gather", "aten.scatter", "aten.scatter_add", "aten.constant_pad_nd",
                 "aten.cumsum", "aten.sort", "aten.topk", "aten.flip", "prims.rev", "aten._softmax",
                 "aten._log_softmax", "aten._softmax_backward_data",
                 "aten._log_softmax_backward_data"))
        return CLASS_ALONG;
    return op_is_matmul(op) ? CLASS_MATMUL : CLASS_NONE;
}

static uint32_t wrap_dim(const Value *v, uint32_t rank) {
    int64_t dim = value_int(v, rank);
    dim += dim < 0 ? rank : 0;
    return dim >= 0 && dim < rank ? (uint32_t)dim : NO_LABEL;
}

// The dimensions that the op works along: all of them if it names none, or none that is constant.
static DimSet dims_along(const Node *node, uint32_t rank) {
    const Value *pad = node_arg(node, "pad"), *dim = node_arg(node, "dim");
    dim = dim ? dim : node_arg(node, "dims");
    DimSet along = 0;
    for (uint32_t i = 0; value_is_sequence(pad) && i < pad->count && i / 2 < rank; i++)
        along |= (DimSet)(value_int(&pad->items[i], 1) != 0) << (rank - 1 - i / 2);
    for (uint32_t i = 0; dim && i < (value_is_sequence(dim) ? dim->count : 1); i++)
        along |= 1U << wrap_dim(value_is_sequence(dim) ? &dim->items[i] : dim, rank);
    return (along || pad) && !dims_have(along, NO_LABEL) ? along : (1U << rank) - 1;
}

static const Type *port_type(const Graph *g, const Node *node, int port) {
    return leading_type(port == PORT_RESULT ? node->type : g->nodes[node->inputs[port]].type);
}

static uint32_t permuted_from(const Node *node, uint32_t rank, uint32_t dim) {
    if (node->op->code == OP_PERMUTE)
        return wrap_dim(value_at(node_param(node, 1), dim), rank);
    uint32_t a = node->op->code == OP_T ? 0 : wrap_dim(node_param(node, 1), rank);
    uint32_t b = node->op->code == OP_T ? rank - 1 : wrap_dim(node_param(node, 2), rank);
    return dim == a ? b : dim == b ? a : dim;
}

static uint32_t label_of(const Labels *l, int port, uint32_t dim) {
    uint32_t rank = port_type(l->g, l->node, port)->rank;
    int last = (int)l->node->n_inputs - 1;
    if (rank > l->rank)
        return NO_LABEL;
    if (l->kind == CLASS_PERMUTE)
        return port == PORT_RESULT ? permuted_from(l->node, rank, dim) : dim;
    if (l->kind == CLASS_MATMUL && port >= last - 1 && dim == rank - (port == last ? 2 : 1))
        return l->rank;
    if (l->kind == CLASS_MATMUL || l->kind == CLASS_BROADCAST)
        return dim + l->rank - rank;
    if (rank == l->rank)
        return l->kind == CLASS_REDUCTION && port == PORT_RESULT && dims_have(l->along, dim)
                   ? NO_LABEL
                   : dim;
    for (uint32_t label = 0; label < l->rank; label++)
        if (!dims_have(l->along, label) && dim-- == 0)
            return label;
    return NO_LABEL;
}

// The port's dimensions that have one of the labels in `rows`, unless their size is 1.
static DimSet dims_labelled(const Labels *l, int port, DimSet rows) {
    const Type *type = port_type(l->g, l->node, port);
    DimSet dims = 0;
    for (uint32_t d = 0; d < type->rank; d++)
        dims |= (DimSet)(dims_have(rows, label_of(l, port, d)) && type->sizes[d] != 1) << d;
    return dims;
}

// Where the rows lie after a reshape; 0 if it merges them with other dimensions.
static DimSet regroup(Context *ctx, const Type *from, DimSet dims, const Type *to) {
    DimSet found = 0;
    for (uint32_t d = 0, next = 0; d < from->rank;) {
        bool rows = dims_have(dims, d);
        Dim run = 1, taken = 1;
        for (; d < from->rank && (from->sizes[d] == 1 || dims_have(dims, d) == rows); d++)
            run = dim_mul(ctx, run, from->sizes[d]);
        for (; !dim_same(taken, run); next++) {
            if (next == to->rank)
                return 0;
            taken = dim_mul(ctx, taken, to->sizes[next]);
            found |= (DimSet)(rows && to->sizes[next] != 1) << next;
        }
    }
    return found;
}

static const char *place_reshape(const Graph *g, const Node *node, int port, DimSet dims,
                                 Placement *p) {
    DimSet other = regroup(g->ctx, port_type(g, node, port), dims,
                           port_type(g, node, port == PORT_RESULT ? 0 : PORT_RESULT));
    p->dims = port == PORT_RESULT ? dims : other;
    p->operands[0] = (OperandPlacement){SPLIT_ROWS, port == PORT_RESULT ? other : dims};
    return other ? NULL : "merges rows with another dimension";
}

static const char *join_of(const Node *node) {
    const Op *op = node->op;
    return !type_is_tensor(node->type)                     ? NULL
           : OP_AMONG(op, "aten.sum", "aten.mm")           ? "sum"
           : op_is(op, "aten.mean")                        ? "mean"
           : OP_AMONG(op, "aten.amax", "aten.max.default") ? "max"
           : OP_AMONG(op, "aten.amin", "aten.min.default") ? "min"
                                                           : NULL;
}

static const char *place_operand(const Labels *l, int slot, DimSet rows, Dim count, Placement *p) {
    const Type *type = port_type(l->g, l->node, slot);
    DimSet dims = dims_labelled(l, slot, rows);
    bool has_all = __builtin_popcount(dims) == __builtin_popcount(rows);
    Split split = SPLIT_NONE;
    if (has_all && (p->slices_rows || dim_same(dims_product(l->g->ctx, type, dims), count)))
        split = SPLIT_ROWS;
    else if (dims && !has_all && l->kind == CLASS_BROADCAST)
        split = SPLIT_BROADCAST;
    else if (l->kind == CLASS_MATMUL && rows == 3 && dims == 1 && type->rank == 3 &&
             type->strides && type->strides[0] == 0)
        split = SPLIT_REPEATED;
    else if (type_is_tensor(type) ? dims || (l->kind != CLASS_BROADCAST && l->kind != CLASS_MATMUL)
                                  : type->kind != TYPE_INT)
        return NO_RULE;
    p->operands[slot] = (OperandPlacement){split, dims};
    return NULL;
}

static const char *place_labels(const Labels *l, int port, DimSet dims, Placement *p) {
    const Node *node = l->node;
    const Type *given = port_type(l->g, node, port);
    DimSet rows = 0;
    for (uint32_t d = 0; d < given->rank; d++)
        rows |= (DimSet)dims_have(dims, d) << label_of(l, port, d);
    if (dims_have(rows, NO_LABEL))
        return NO_RULE;
    p->dims = dims_labelled(l, PORT_RESULT, rows);
    p->slices_rows = (node->op->code == OP_SLICE || node->op->code == OP_SLICE_SCATTER) &&
                     rows & l->along && rows < 2 * l->along &&
                     value_int(node_arg(node, "step"), 0) == 1;
    if (!p->dims && (l->kind == CLASS_REDUCTION || l->kind == CLASS_MATMUL)) {
        p->join = join_of(node);
        if (!p->join)
            return MIXES;
    } else if (rows & l->along && !p->slices_rows) {
        return l->kind == CLASS_REDUCTION
                   ? "reduces some of the rows' dimensions; reduce each row first, and then those"
               : node->op->code == OP_SLICE
                   ? "takes some of the rows; slice before the matmul, or after reducing each row"
                   : MIXES;
    } else if (__builtin_popcount(p->dims) != __builtin_popcount(rows)) {
        return MIXES;
    }
    for (uint32_t d = 0, seen = 0; d < l->rank; d++) {
        uint32_t bit = dims_have(p->dims, d) ? 1U << label_of(l, PORT_RESULT, d) : 0;
        if (bit && bit < seen)
            return "changes the order of the rows";
        seen |= bit;
    }
    Dim count = dims_product(l->g->ctx, given, dims);
    const char *why = NULL;
    for (uint32_t slot = 0; slot < node->n_inputs && !why; slot++)
        why = place_operand(l, (int)slot, rows, count, p);
    if (!why && !p->join && !p->slices_rows &&
        !dim_same(dims_product(l->g->ctx, leading_type(node->type), p->dims), count))
        return NO_RULE;
    return why;
}

const char *place_node(Arena *arena, const Graph *g, NodeId id, int port, DimSet dims,
                       Placement *p) {
    const Node *node = &g->nodes[id];
    *p = (Placement){.operands = NEW(arena, OperandPlacement, node->n_inputs)};
    if (node_is_random(g, id) || op_has(node->op, OP_SEEDED))
        return "draws random numbers, which would differ in chunks; draw them on a narrower tensor";
    if (op_is(node->op, "aten.index") ||
        (node->op->code == OP_GETITEM && g->nodes[node->inputs[0]].type->kind != TYPE_TUPLE))
        return "may take any row; use gather, or select the rows before the matmul";
    if (!type_is_tensor(leading_type(node->type)))
        return NO_RULE;
    for (int i = PORT_RESULT; i < (int)node->n_inputs; i++)
        if (port_type(g, node, i)->rank >= NO_LABEL || port_type(g, node, i)->special)
            return NO_RULE;
    if (op_reshapes(node->op))
        return place_reshape(g, node, port, dims, p);
    Labels l = {g, node, class_of(node->op), leading_type(node->type)->rank};
    if (l.kind == CLASS_NONE || (l.kind != CLASS_BROADCAST && !node->n_inputs))
        return NO_RULE;
    if (l.kind == CLASS_ALONG || l.kind == CLASS_REDUCTION) {
        l.rank = port_type(g, node, 0)->rank;
        l.along = dims_along(node, l.rank);
    }
    return place_labels(&l, port, dims, p);
}
