// Spells out the ops that Inductor's patterns bring in or take out, so that both graphs use the
// same simple ones: addmm(b, x, w) becomes add(mm(x, w), b).
#include "check/equiv/algebra.h"

#include "rewrite/builder.h"

#include <math.h>

enum { MOST_RESULTS = 9 };

typedef struct Decomposer {
    Rewriter r;
    Arena *arena;
    NodeId id;
    const Node *node;
    Value *results; // of an op with several, MOST_RESULTS of them; None for one that is not spelled
} Decomposer;

static Value emit(Decomposer *d, const char *op, Value args, Value kwargs) {
    return NODE_VALUE(build_call(&d->r, d->id, (NewNode){op, args, kwargs}));
}

#define CALL(op, ...) emit(d, op, LIST_OF(__VA_ARGS__), EMPTY_DICT)

// The argument in the new graph. None if the op has no such parameter.
static Value given(const Decomposer *d, const char *name) {
    const Value *v = node_arg(d->node, name);
    return v ? node_call_expand(d->arena, d->node, v, d->r.map) : NONE_VALUE;
}

static const Type *type_of(const Decomposer *d, Value v) {
    return v.kind == VALUE_NODE ? d->r.to->nodes[v.node].type
                                : type_of_kind(d->r.to->ctx, TYPE_UNKNOWN);
}

static Value list_of_dims(const Decomposer *d, const Dim *dims, uint32_t count) {
    Value *items = NEW_RAW(d->arena, Value, count);
    for (uint32_t i = 0; i < count; i++)
        items[i] = dim_value(dims[i]);
    return ITEMS_VALUE(VALUE_LIST, items, count);
}

static Value made_like(Decomposer *d, const char *op, Value args, const Dtype *dtype, Str device) {
    Context *ctx = d->r.to->ctx;
    Value kwargs = EMPTY_DICT;
    dict_put(ctx, &kwargs, "dtype", (Value){.kind = VALUE_DTYPE, .dtype = dtype});
    if (device)
        dict_put(ctx, &kwargs, "device", (Value){.kind = VALUE_DEVICE, .text = device});
    if (text_is(op, "prims.iota.default")) {
        dict_put(ctx, &kwargs, "start", INT_VALUE(0));
        dict_put(ctx, &kwargs, "step", INT_VALUE(1));
        dict_put(ctx, &kwargs, "requires_grad", BOOL_VALUE(false));
    }
    return emit(d, op, args, kwargs);
}

// The last call has the node's name, and its annotation.
static bool finish(Decomposer *d, const char *op, Value args) {
    const Type *type = type_is_tensor(d->node->type) ? d->node->type : NULL;
    build_replace(&d->r, d->id, (NewNode){op, args, .type = type});
    return true;
}

// A scatter of a number at one index of each row, as in the backward of cross-entropy.
static bool scatter_as_where(Decomposer *d) {
    Value self = given(d, "self"), index = given(d, "index");
    const Type *type = type_of(d, self), *indices = type_of(d, index);
    int64_t dim = value_int(node_arg(d->node, "dim"), INT32_MAX);
    dim += dim < 0 ? type->rank : 0;
    if (!type_is_tensor(type) || !type_is_tensor(indices) || dim < 0 || dim >= type->rank ||
        indices->rank != type->rank)
        return false;
    Dim *along = NEW_RAW(d->arena, Dim, type->rank);
    for (uint32_t i = 0; i < type->rank; i++) {
        if (!dim_same(indices->sizes[i], i == dim ? 1 : type->sizes[i]))
            return false;
        along[i] = i == dim ? type->sizes[i] : 1;
    }
    Value positions = made_like(d, "prims.iota.default", LIST_OF(dim_value(along[dim])),
                                dtype_named("int64"), type->device);
    Value chosen =
        CALL("aten.eq.Tensor",
             CALL("aten.expand.default", index, list_of_dims(d, type->sizes, type->rank)),
             CALL("aten.view.default", positions, list_of_dims(d, along, type->rank)));
    Value number = made_like(d, "aten.scalar_tensor.default", LIST_OF(given(d, "value")),
                             type->dtype, type->device);
    return finish(d, "aten.where.self", LIST_OF(chosen, number, self));
}

static bool product_and_sum(Decomposer *d) {
    bool batched = op_is(d->node->op, "aten.baddbmm");
    if (value_number(node_arg(d->node, "beta"), 0) == 0) // then NaNs in the bias are dropped
        return false;
    Value product =
        CALL(batched ? "aten.bmm.default" : "aten.mm.default",
             given(d, batched ? "batch1" : "mat1"), given(d, batched ? "batch2" : "mat2"));
    Value scaled = CALL("aten.mul.Tensor", product, given(d, "alpha"));
    return finish(d, "aten.add.Tensor",
                  LIST_OF(scaled, CALL("aten.mul.Tensor", given(d, "self"), given(d, "beta"))));
}

static bool batch_of_one(Decomposer *d) {
    const Type *type = type_of(d, given(d, "self"));
    if (!type_is_tensor(type) || type->rank != 3 || type->sizes[0] != 1)
        return false;
    Value product =
        CALL("aten.mm.default", CALL("aten.squeeze.dim", given(d, "self"), INT_VALUE(0)),
             CALL("aten.squeeze.dim", given(d, "mat2"), INT_VALUE(0)));
    return finish(d, "aten.unsqueeze.default", LIST_OF(product, INT_VALUE(0)));
}

static bool multiply_and_add(Decomposer *d) {
    return finish(d, "aten.add.Tensor",
                  LIST_OF(CALL("aten.mul.Tensor", given(d, "a"), given(d, "b")), given(d, "c")));
}

static bool inverse_root(Decomposer *d) {
    return finish(d, "aten.reciprocal.default",
                  LIST_OF(CALL("aten.sqrt.default", given(d, "self"))));
}

// Gives the greatest input of each row, and the sum of the exponentials that it returns.
static Value exponentials(Decomposer *d, Value x, Value dim, Value *most, Value *sum) {
    *most = CALL("aten.amax.default", x, LIST_OF(dim), BOOL_VALUE(true));
    Value result = CALL("aten.exp.default", CALL("aten.sub.Tensor", x, *most));
    *sum = CALL("aten.sum.dim_IntList", result, LIST_OF(dim), BOOL_VALUE(true));
    return result;
}

static bool online_softmax(Decomposer *d) {
    exponentials(d, given(d, "a"), given(d, "dim"), &d->results[0], &d->results[1]);
    return true;
}

// Attention as eager code spells it: softmax(q @ k.mT * scale + mask), dropout, @ v.
typedef struct AttentionParts {
    Value query, key, value, scale, weights, keep, dropped, output, log_sum;
} AttentionParts;

static Value widened(Decomposer *d, Value x) {
    const Dtype *dtype = type_of(d, x)->dtype;
    Value wide = {.kind = VALUE_DTYPE, .dtype = dtype->bytes < 4 ? dtype_named("float32") : dtype};
    return CALL("prims.convert_element_type.default", x, wide);
}

static Value transposed(Decomposer *d, Value x) {
    return CALL("aten.transpose.int", x, INT_VALUE(-1), INT_VALUE(-2));
}

// Of two tensors of four dimensions.
static Value batched_product(Decomposer *d, Value a, Value b) {
    const Dim *x = type_of(d, a)->sizes, *y = type_of(d, b)->sizes;
    Dim batch = dim_mul(d->r.to->ctx, x[0], x[1]);
    Value left = CALL("aten.reshape.default", a, list_of_dims(d, (Dim[]){batch, x[2], x[3]}, 3));
    Value right = CALL("aten.reshape.default", b, list_of_dims(d, (Dim[]){batch, y[2], y[3]}, 3));
    return CALL("aten.view.default", CALL("aten.bmm.default", left, right),
                list_of_dims(d, (Dim[]){x[0], x[1], x[2], y[3]}, 4));
}

static bool is_plain_attention(const Decomposer *d) {
    const Type *q = type_of(d, given(d, "query")), *k = type_of(d, given(d, "key")),
               *v = type_of(d, given(d, "value"));
    Value mask = given(d, op_param_index(d->node->op, "attn_mask") < 0 ? "attn_bias" : "attn_mask");
    const Type *bias = type_of(d, mask);
    return text_starts(d->node->op->brief, "_scaled_dot_product") && type_is_tensor(q) &&
           q->rank == 4 && type_is_tensor(k) && k->rank == 4 && type_is_tensor(v) && v->rank == 4 &&
           q->sizes[3] > 0 && q->sizes[0] == k->sizes[0] && q->sizes[1] == k->sizes[1] &&
           !value_int(node_arg(d->node, "is_causal"), 1) &&
           (mask.kind == VALUE_NONE || (type_is_tensor(bias) && bias->dtype->kind == DTYPE_FLOAT));
}

static AttentionParts attend(Decomposer *d, Value seed) {
    AttentionParts a = {widened(d, given(d, "query")), widened(d, given(d, "key")),
                        widened(d, given(d, "value")), given(d, "scale")};
    if (a.scale.kind == VALUE_NONE)
        a.scale = FLOAT_VALUE(1 / sqrt((double)type_of(d, a.query)->sizes[3]));
    Value scores =
              CALL("aten.mul.Tensor", batched_product(d, a.query, transposed(d, a.key)), a.scale),
          most, sum;
    Value mask = given(d, op_param_index(d->node->op, "attn_mask") < 0 ? "attn_bias" : "attn_mask");
    scores = mask.kind == VALUE_NONE ? scores : CALL("aten.add.Tensor", scores, mask);
    Value powers = exponentials(d, scores, INT_VALUE(-1), &most, &sum);
    a.dropped = a.weights = CALL("aten.div.Tensor", powers, sum);
    a.log_sum = CALL("aten.squeeze.dim",
                     CALL("aten.add.Tensor", CALL("aten.log.default", sum), most), INT_VALUE(-1));
    double rate = value_number(node_arg(d->node, "dropout_p"), 0);
    if (rate != 0) {
        Value sizes = list_of_dims(d, type_of(d, a.weights)->sizes, 4);
        Value draw =
            CALL("prims.inductor_random.default", sizes, seed, string_value(d->r.to->ctx, "rand"));
        a.keep = CALL("aten.mul.Tensor", CALL("aten.gt.Scalar", draw, FLOAT_VALUE(rate)),
                      FLOAT_VALUE(1 / (1 - rate)));
        a.dropped = CALL("aten.mul.Tensor", a.keep, a.weights);
    }
    a.output = batched_product(d, a.dropped, a.value);
    return a;
}

// Result `index`, in the dtype and with the strides that the kernel gives it.
static void set_result(Decomposer *d, uint32_t index, Value x) {
    const Type *all = d->node->type, *type = index < all->count ? all->items[index] : all;
    d->results[index] = x;
    if (!type_is_tensor(type) || !type->strides || !type_same_sizes(type, type_of(d, x)))
        return;
    Value layout = LIST_OF(list_of_dims(d, type->sizes, type->rank),
                           list_of_dims(d, type->strides, type->rank));
    d->results[index] =
        CALL("aten.copy.default",
             made_like(d, "aten.empty_strided.default", layout, type->dtype, type->device), x);
}

static bool attention(Decomposer *d) {
    const Op *op = d->node->op;
    if (!is_plain_attention(d) || op->n_results > MOST_RESULTS)
        return false;
    Str device = type_of(d, given(d, "query"))->device;
    Value seed =
        CALL("prims.inductor_seed.default",
             (Value){.kind = VALUE_DEVICE, .text = device ? device : intern(d->r.to->ctx, "cpu")});
    AttentionParts a = attend(d, seed);
    set_result(d, 0, a.output);
    set_result(d, 1, a.log_sum);
    for (uint32_t i = 2; i < op->n_results; i++) // the state of its dropout, among others
        d->results[i] = op->results[i].is_tensor ? seed : NONE_VALUE;
    return true;
}

// `x` if the saved tensor is the one that it should be, and else some other value.
static Value provided_that(Decomposer *d, Value x, Value saved, Value wanted) {
    Value zero = FLOAT_VALUE(0);
    Value same =
        CALL("aten.isclose.default", widened(d, saved), wanted, zero, zero, BOOL_VALUE(true));
    return CALL("aten.mul.Tensor", x, CALL("aten.amin.default", same, EMPTY_LIST));
}

static bool attention_backward(Decomposer *d) {
    Value grad = given(d, node_arg(d->node, "grad_out") ? "grad_out" : "grad_out_");
    const Value *wanted = node_arg(d->node, "grad_input_mask");
    if (!is_plain_attention(d) || type_of(d, grad)->rank != 4 ||
        !type_is_tensor(type_of(d, given(d, "out"))) ||
        !type_is_tensor(type_of(d, given(d, "logsumexp"))) || value_int(value_at(wanted, 3), 0))
        return false;
    AttentionParts a = attend(d, given(d, "philox_seed"));
    grad = provided_that(d, widened(d, grad), given(d, "out"), a.output);
    grad = provided_that(d, grad, given(d, "logsumexp"), a.log_sum);
    Value of_weights = batched_product(d, grad, transposed(d, a.value));
    of_weights =
        a.keep.kind == VALUE_NONE ? of_weights : CALL("aten.mul.Tensor", of_weights, a.keep);
    Value weighted = CALL("aten.mul.Tensor", of_weights, a.weights);
    Value total = CALL("aten.sum.dim_IntList", weighted, LIST_OF(INT_VALUE(-1)), BOOL_VALUE(true));
    Value of_scores =
        CALL("aten.mul.Tensor",
             CALL("aten.sub.Tensor", weighted, CALL("aten.mul.Tensor", a.weights, total)), a.scale);
    set_result(d, 0, batched_product(d, of_scores, a.key));
    set_result(d, 1, transposed(d, batched_product(d, transposed(d, a.query), of_scores)));
    set_result(d, 2, batched_product(d, transposed(d, a.dropped), grad));
    return true;
}

static bool decompose(Decomposer *d, AlgebraLevel level, bool is_original, bool with_attention) {
    static const struct {
        const char *op;
        bool (*spell)(Decomposer *);
    } rounding[] = {
        {"aten.addmm.default", product_and_sum},
        {"aten.baddbmm.default", product_and_sum},
        {"aten.bmm.default", batch_of_one},
        {"prims.fma.default", multiply_and_add},
        {"aten.rsqrt.default", inverse_root},
        {"prims.prepare_softmax_online.default", online_softmax},
    };
    const Op *op = d->node->op;
    // It rests on the annotated sizes of the index, which only the original's are believed to be.
    if (op_is(op, "aten.scatter.value"))
        return is_original && scatter_as_where(d);
    for (size_t i = 0; level == ALGEBRA_ROUNDING && i < COUNT_OF(rounding); i++)
        if (op_is(op, rounding[i].op))
            return rounding[i].spell(d);
    if (level != ALGEBRA_ROUNDING || !with_attention)
        return false;
    return op->cost == COST_ATTENTION
               ? attention(d)
               : op->cost == COST_ATTENTION_BACKWARD && attention_backward(d);
}

const Graph *graph_decompose(const Graph *g, AlgebraLevel level, bool is_original,
                             bool with_attention) {
    Arena *arena = arena_new(g->ctx->arena);
    Decomposer d = {rewrite_begin(arena, g), arena};
    Value **results = NEW(arena, Value *, g->count), made[MOST_RESULTS];
    for (d.id = 0; d.id < g->count; d.id++) {
        const Node *node = d.node = &g->nodes[d.id];
        const Value *of_tuple = node->op->code == OP_GETITEM ? results[node->inputs[0]] : NULL;
        int64_t index = of_tuple ? value_int(value_at(&node->call->args, 1), -1) : -1;
        d.results = memset(made, 0, sizeof made);
        if (of_tuple) { // a result that is not spelled out stands for nothing in particular
            bool spelled = index >= 0 && index < MOST_RESULTS && of_tuple[index].kind == VALUE_NODE;
            build_replace(&d.r, d.id,
                          spelled ? (NewNode){"aten.alias.default", LIST_OF(of_tuple[index])}
                                  : (NewNode){"py.abs", LIST_OF(INT_VALUE(index))});
        } else if (op_is(node->op, "aten._assert_tensor_metadata") && node->n_inputs) {
            d.r.map[d.id] = d.r.map[node->inputs[0]]; // Inductor drops these
        } else if (!decompose(&d, level, is_original, with_attention)) {
            rewrite_copy(&d.r, d.id);
        } else if (made[0].kind == VALUE_NODE) {
            d.r.map[d.id] = made[0].node;
        }
        results[d.id] =
            made[0].kind == VALUE_NODE ? NEW_COPY(arena, Value, made, MOST_RESULTS) : NULL;
    }
    arena_free(arena);
    return d.r.to;
}
