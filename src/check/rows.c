// Follows the rows forward through the body. In a chunk, a tensor's last row dimension has the
// chunk's rows and its other row dimensions have size 1; each rule says when the op then gives the
// same rows of its full result.
#include "check/rows.h"

#include "ir/effects.h"
#include "shape/infer.h"
#include "support/limits.h"

typedef struct RowState {
    DimSet rows;
    const Type *type; // its own, or of an input, the one that it is broadcast to
    Str split;        // of a size or a repeated weight
    const char *join; // of a partial result
} RowState;

typedef struct RowCheck {
    Context *ctx;
    const Graph *body;
    RowState *of;
    const Node *node;   // the one at hand
    uint32_t specials;  // its operands with a `split` that no rule has accounted for
    Dim total, period;  // the number of rows, and the last of its factors
    Dim kept;           // how many a slice keeps; DIM_UNKNOWN until that comes up
    NodeId start, stop; // the inputs that bound the slice
    bool slices;
} RowCheck;

static bool named(const Op *op, const char *words) {
    size_t length = strlen(op->brief);
    for (const char *at = words; length && (at = strstr(at + 1, op->brief));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static const Type *tensor_type(const Type *type) {
    return type->kind == TYPE_TUPLE && type->count ? type->items[0] : type;
}

static const RowState *operand(const RowCheck *c, uint32_t slot) {
    return &c->of[c->node->inputs[slot]];
}

static bool is_row_count(RowCheck *c, Dim count) {
    if (c->kept == DIM_UNKNOWN && count != c->total)
        c->kept = count;
    return dim_same(count, c->total) || dim_same(count, c->kept);
}

static bool same_rows(const Type *a, DimSet in_a, const Type *b, DimSet in_b) {
    for (; in_a && in_b; in_a &= in_a - 1, in_b &= in_b - 1)
        if (!dim_same(a->sizes[__builtin_ctz(in_a)], b->sizes[__builtin_ctz(in_b)]))
            return false;
    return in_a == in_b;
}

static Str split_of(const RowCheck *c, const Value *v) {
    NodeId id = node_operand(c->node, v);
    return id == NO_NODE ? NULL : c->of[id].split;
}

// The dimensions of the result whose sizes shrink in a chunk; 0 unless they shrink as rows do.
static DimSet sized_rows(RowCheck *c, const Value *sizes, const Type *type) {
    DimSet rows = 0;
    Str last = NULL;
    if (!value_is_sequence(sizes) || sizes->count != type->rank)
        return 0;
    for (uint32_t d = 0; d < sizes->count; d++) {
        Str split = split_of(c, &sizes->items[d]);
        if (!dim_same(node_dim(c->body, c->node, &sizes->items[d]), type->sizes[d]) ||
            (split && last && !text_is(last, "one")))
            return 0;
        rows |= (DimSet)(split != NULL) << d;
        c->specials -= split != NULL;
        last = split ? split : last;
    }
    bool all = dims_product(c->ctx, type, rows) == c->total;
    return text_is(last, all ? "rows" : "kept") ? rows : 0;
}

// The row-major strides at which rows and other elements take turns.
static uint32_t boundaries(Context *ctx, const Type *type, DimSet rows, Dim *strides) {
    uint32_t count = 0;
    Dim stride = 1;
    for (uint32_t d = type->rank; d-- > 0; stride = dim_mul(ctx, stride, type->sizes[d]))
        if (type->sizes[d] != 1 && dims_have(rows, d) != (count % 2 == 1))
            strides[count++] = stride;
    strides[count] = stride;
    return stride == DIM_UNKNOWN ? 0 : count + 1;
}

static bool check_reshape(RowCheck *c, RowState *result) {
    Dim before[LIMIT_RANK + 1], after[LIMIT_RANK + 1];
    result->rows = sized_rows(c, node_param(c->node, 1), result->type);
    uint32_t count = boundaries(c->ctx, operand(c, 0)->type, operand(c, 0)->rows, before);
    return count && count == boundaries(c->ctx, result->type, result->rows, after) &&
           memcmp(before, after, count * sizeof(Dim)) == 0;
}

// Whether the operand, aligned at the right, has just the result's rows or is the same for all.
static bool broadcasts(const RowState *x, const RowState *result) {
    if (!type_is_tensor(x->type))
        return x->type->kind == TYPE_INT;
    if (x->type->rank > result->type->rank)
        return false;
    uint32_t shift = result->type->rank - x->type->rank;
    for (uint32_t d = 0; !x->rows && d < x->type->rank; d++)
        if (dims_have(result->rows, d + shift) && x->type->sizes[d] != 1)
            return false;
    return !x->rows || (x->rows << shift == result->rows &&
                        same_rows(x->type, x->rows, result->type, result->rows));
}

static bool check_elementwise(RowCheck *c, RowState *result) {
    bool fills = op_is(c->node->op, "aten.full"), sized = fills || c->node->op->code == OP_EXPAND;
    if (sized)
        result->rows = sized_rows(c, node_param(c->node, !fills), result->type);
    for (uint32_t slot = 0; !sized && slot < c->node->n_inputs; slot++)
        if (operand(c, slot)->type->rank <= result->type->rank)
            result->rows |= operand(c, slot)->rows
                            << (result->type->rank - operand(c, slot)->type->rank);
    for (uint32_t slot = 0; slot < c->node->n_inputs; slot++)
        if (!broadcasts(operand(c, slot), result))
            return false;
    return true;
}

static uint32_t dim_at(const Value *v, uint32_t rank) {
    int64_t dim = value_int(v, rank);
    return dim < -(int64_t)rank || dim >= rank ? rank : (uint32_t)((dim + rank) % rank);
}

static bool check_permute(RowCheck *c, RowState *result) {
    const RowState *x = operand(c, 0);
    uint32_t rank = x->type->rank, order[LIMIT_RANK + 1];
    bool listed = c->node->op->code == OP_PERMUTE, is_t = c->node->op->code == OP_T;
    for (uint32_t d = 0; d <= rank; d++)
        order[d] = listed ? dim_at(value_at(node_param(c->node, 1), d), rank) : d;
    if (!listed) {
        uint32_t a = is_t ? 0 : dim_at(node_param(c->node, 1), rank);
        uint32_t b = is_t ? rank - 1 : dim_at(node_param(c->node, 2), rank);
        order[a] = b;
        order[b] = a;
    }
    DimSet left = x->rows; // they must come out in the order they had
    for (uint32_t d = 0; d < rank && left; d++)
        if (order[d] == (uint32_t)__builtin_ctz(left)) {
            left &= left - 1;
            result->rows |= 1U << d;
        }
    return !left && result->type->rank == rank;
}

static bool check_matmul(RowCheck *c, RowState *result) {
    uint32_t count = c->node->n_inputs;
    if (count != 2U + op_is(c->node->op, "aten.addmm"))
        return false;
    const RowState *a = operand(c, count - 2), *b = operand(c, count - 1);
    if (op_is(c->node->op, "aten.bmm")) {
        bool repeated = text_is(b->split, "repeated");
        c->specials -= repeated;
        result->rows = a->rows;
        return a->rows == 1
                   ? b->rows == 1
                   : !b->rows && (a->rows == 3 ? repeated : a->rows == 2 && a->type->sizes[0] == 1);
    }
    if (count == 2 && a->rows == 2 && b->rows == 1)
        return (result->join = "sum");
    result->rows = a->rows | b->rows;
    return ((a->rows == 1 && !b->rows) || (!a->rows && b->rows == 2)) &&
           (count == 2 || broadcasts(operand(c, 0), result));
}

static DimSet worked_dims(const Node *node, uint32_t rank) {
    const Value *v = node_arg(node, op_param_index(node->op, "dims") < 0 ? "dim" : "dims");
    const Value *pad = node_arg(node, "pad");
    DimSet dims = 0, all = (1U << rank) - 1;
    for (uint32_t d = 0; pad && d < rank; d++)
        for (uint32_t i = 2 * (rank - 1 - d); i < 2 * (rank - d) && i < value_width(pad); i++)
            dims |= (DimSet)(value_int(&pad->items[i], 1) != 0) << d;
    if (pad)
        return value_is_sequence(pad) ? dims : all;
    for (uint32_t i = 0; value_is_sequence(v) && i < v->count; i++)
        dims |= 1U << dim_at(&v->items[i], rank);
    dims = dims ? dims : 1U << dim_at(v, rank);
    return dims > all ? all : dims;
}

// Where rows lie once the dimensions `gone` are removed.
static DimSet without(DimSet rows, DimSet gone) {
    for (uint32_t d = LIMIT_RANK - 1; d-- > 0;)
        if (dims_have(gone, d))
            rows = (rows & ((1U << d) - 1)) | rows >> (d + 1) << d;
    return rows;
}

// A chunk lies wholly inside the slice or outside it, and takes all of its rows or none.
static bool check_slice(RowCheck *c, RowState *result, DimSet worked) {
    const RowState *x = operand(c, 0);
    bool scatters = c->node->op->code == OP_SLICE_SCATTER;
    if (x->rows / worked != 1 || c->node->n_inputs != 3U + scatters ||
        node_operand(c->node, node_arg(c->node, "start")) != c->start ||
        node_operand(c->node, node_arg(c->node, "end")) != c->stop ||
        value_int(node_arg(c->node, "step"), 0) != 1)
        return false;
    result->rows = x->rows;
    const RowState *part = scatters ? operand(c, 1) : result;
    Dim kept = dims_product(c->ctx, part->type, part->rows);
    c->specials -= 2;
    c->slices = true;
    c->kept = c->kept == DIM_UNKNOWN ? kept : c->kept;
    return part->rows == x->rows && dim_same(kept, c->kept) &&
           dims_product(c->ctx, x->type, x->rows) == c->total &&
           x->type->sizes[__builtin_ctz(worked)] == c->period;
}

static bool check_along(RowCheck *c, RowState *result) {
    const RowState *x = operand(c, 0);
    const Op *op = c->node->op;
    uint32_t rank = x->type->rank;
    DimSet worked = worked_dims(c->node, rank);
    if (x->rows & worked && (op->code == OP_SLICE || op->code == OP_SLICE_SCATTER))
        return check_slice(c, result, worked);
    if (x->rows & worked) {
        result->join = named(op, " sum ")        ? "sum"
                       : named(op, " mean ")     ? "mean"
                       : named(op, " amax max ") ? "max"
                       : named(op, " amin min ") ? "min"
                                                 : NULL;
        return result->join && !(x->rows & ~worked) && type_is_tensor(c->node->type) &&
               c->node->n_inputs == 1 && (c->start == NO_NODE || named(op, " sum "));
    }
    result->rows = result->type->rank == rank ? x->rows : without(x->rows, worked);
    for (uint32_t slot = 0; slot <= c->node->n_inputs; slot++) {
        const RowState *y = slot ? operand(c, slot - 1) : result;
        bool lacks = y->type->rank + (uint32_t)__builtin_popcount(worked) == rank;
        if (y->type->kind != TYPE_INT &&
            (y->rows != (lacks ? without(x->rows, worked) : x->rows) ||
             (!lacks && y->type->rank != rank) || y->rows >> y->type->rank ||
             !same_rows(x->type, x->rows, y->type, y->rows)))
            return false;
    }
    return true;
}

static bool is_elementwise(const Op *op) {
    return op_has(op, OP_POINTWISE) ||
           named(op, " alias detach view_of lift_fresh _to_copy copy getitem expand full full_like "
                     "zeros_like ones_like ");
}

static bool follows_a_rule(RowCheck *c, RowState *result) {
    const Op *op = c->node->op;
    if (op_has(op, OP_CUSTOM | OP_READS_STRIDES | OP_READS_STORAGE) ||
        !type_is_tensor(result->type))
        return false;
    if (op->code == OP_GETITEM && c->body->nodes[c->node->inputs[0]].type->kind != TYPE_TUPLE)
        return false;
    if (is_elementwise(op))
        return check_elementwise(c, result);
    if (named(op, " mm addmm bmm "))
        return check_matmul(c, result);
    if (!operand(c, 0)->rows)
        return false;
    if (op->code == OP_RESHAPE || op->code == OP_VIEW)
        return check_reshape(c, result);
    if (named(op, " permute transpose t "))
        return check_permute(c, result);
    return (op_has(op, OP_REDUCTION) ||
            named(op,
                  " slice select split split_with_sizes unbind cat slice_scatter select_scatter "
                  "gather scatter scatter_add constant_pad_nd cumsum sort topk flip rev _softmax "
                  "_log_softmax _softmax_backward_data _log_softmax_backward_data ")) &&
           check_along(c, result);
}

// The rules read the annotations, so those have to be what the op gives.
static bool has_its_type(RowCheck *c, Inference *inference, Arena *arena) {
    const Type **types = NEW_RAW(arena, const Type *, c->node->n_inputs);
    for (uint32_t slot = 0; slot < c->node->n_inputs; slot++)
        types[slot] = c->body->nodes[c->node->inputs[slot]].type;
    const Type *own = tensor_type(c->node->type);
    const Type *inferred = infer_result(inference, c->node, types, 0);
    if (!inferred || !type_is_tensor(inferred))
        return true;
    for (uint32_t d = 0; own->rank == inferred->rank && d < own->rank; d++)
        if (own->sizes[d] != inferred->sizes[d] && dim_is_constant(own->sizes[d]) &&
            (dim_is_constant(inferred->sizes[d]) || own->sizes[d] == 1))
            return false;
    return own->rank == inferred->rank;
}

static const char *check_node(RowCheck *c, NodeId id) {
    const Node *node = c->node;
    RowState *result = &c->of[id];
    *result = (RowState){.type = tensor_type(node->type)};
    if (node_has_effect(c->body, id) || node_is_random(c->body, id) || node->detail->n_binds ||
        op_has(node->op, OP_SEEDED | OP_UNINITIALIZED) || result->type->rank >= LIMIT_RANK - 1)
        return "cannot run once for each chunk";
    bool varies = false;
    c->specials = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const RowState *x = operand(c, slot);
        if (x->join)
            return "uses a sum over rows before it is complete";
        if (x->type != tensor_type(c->body->nodes[node->inputs[slot]].type) &&
            (!op_has(node->op, OP_POINTWISE) && node->op->code != OP_EXPAND &&
             node->op->code != OP_COPY))
            return "does not broadcast its operand";
        varies |= x->rows || x->split;
        c->specials += x->split != NULL;
    }
    bool holds =
        !varies ||
        (follows_a_rule(c, result) && !c->specials &&
         (result->join || (result->rows && !(result->rows >> result->type->rank) &&
                           is_row_count(c, dims_product(c->ctx, result->type, result->rows)))));
    return holds ? NULL : "does not treat each row by itself";
}

// A list has the size of each dimension that holds rows, and None for the others.
static bool read_rows(RowCheck *c, const Graph *g, const Node *call, const Value *list,
                      RowState *state) {
    const Type *type = state->type;
    if (!type_is_tensor(type) || list->count < type->rank || list->count >= LIMIT_RANK - 1)
        return false;
    Dim sizes[LIMIT_RANK];
    bool same = list->count == type->rank;
    for (uint32_t d = 0, shift = list->count - type->rank; d < list->count; d++) {
        Dim own = d < shift ? 1 : type->sizes[d - shift];
        bool is_row = list->items[d].kind != VALUE_NONE;
        sizes[d] = is_row ? node_dim(g, call, &list->items[d]) : own;
        state->rows |= (DimSet)is_row << d;
        same &= own == sizes[d];
        if ((own != 1 && own != sizes[d]) || sizes[d] == DIM_UNKNOWN || (is_row && sizes[d] == 1))
            return false;
    }
    if (!same)
        state->type = type_tensor(c->ctx, type->dtype, list->count, sizes, NULL, 0, type->device);
    return state->rows && is_row_count(c, sizes_product(g, call, list));
}

static bool read_input(RowCheck *c, const Graph *g, const Node *call, const Chunked *loop,
                       NodeId id) {
    const Value *split = &loop->splits[id];
    const Type *type = c->body->nodes[id].type;
    NodeId given = node_operand(call, &loop->operands[id]);
    const Type *outer = given == NO_NODE ? NULL : g->nodes[given].type;
    RowState *state = &c->of[id];
    *state = (RowState){.type = type, .split = value_text(split)};
    if (type->kind == TYPE_INT) {
        NodeId *bound = text_is(state->split, "start")  ? &c->start
                        : text_is(state->split, "stop") ? &c->stop
                                                        : NULL;
        if (bound && *bound != NO_NODE)
            return false;
        if (bound)
            *bound = id;
        return (state->split ? dim_same(type->value, node_dim(g, call, &loop->operands[id]))
                             : split->kind == VALUE_NONE) &&
               !text_is(state->split, "repeated");
    }
    if (!outer || !type_same_sizes(type, outer) || type->rank >= LIMIT_RANK - 1)
        return false;
    if (value_is_sequence(split))
        return read_rows(c, g, call, split, state);
    return split->kind == VALUE_NONE || (text_is(state->split, "repeated") && outer->rank == 3 &&
                                         outer->strides && outer->strides[0] == 0);
}

static bool is_joined(RowCheck *c, const Graph *g, const Node *call, const Value *join, NodeId id) {
    const Type *type = c->body->nodes[id].type;
    RowState stated = {.type = type};
    if (id < c->body->n_inputs || !chunked_can_return(c->ctx, &c->body->nodes[id]))
        return false;
    return value_is_sequence(join) ? read_rows(c, g, call, join, &stated) && stated.type == type &&
                                         stated.rows == c->of[id].rows
                                   : c->of[id].join && text_is(value_text(join), c->of[id].join);
}

const char *chunked_fault(Arena *arena, const Graph *g, NodeId id, const Chunked *loop,
                          NodeId *culprit) {
    const Graph *body = loop->body;
    const Node *call = &g->nodes[id];
    RowCheck c = {g->ctx,
                  body,
                  NEW(arena, RowState, body->count),
                  .total = sizes_product(g, call, loop->rows),
                  .period = node_dim(g, call, &loop->rows->items[loop->rows->count - 1]),
                  .kept = DIM_UNKNOWN,
                  .start = NO_NODE,
                  .stop = NO_NODE};
    Inference *inference = inference_new(g->ctx, arena);
    for (*culprit = 0; *culprit + 1 < body->count; ++*culprit) {
        c.node = &body->nodes[*culprit];
        const char *fault =
            *culprit < body->n_inputs
                ? (read_input(&c, g, call, loop, *culprit) ? NULL : "is not split as it is shaped")
            : has_its_type(&c, inference, arena) ? check_node(&c, *culprit)
                                                 : "has other sizes than it is annotated with";
        if (fault)
            return fault;
    }
    for (uint32_t i = 0; i < graph_n_outputs(body); i++)
        if (graph_output_node(body, i) == NO_NODE ||
            !is_joined(&c, g, call, &loop->joins[i], graph_output_node(body, i)))
            return "returns a value that is not joined as it is split";
    bool windowed = c.kept != DIM_UNKNOWN || c.start != NO_NODE || c.stop != NO_NODE;
    return windowed == c.slices ? NULL : "ends a body whose tensors differ in their rows";
}
