// A tensor's elements are a number, its scale, times contents. One that is filled with a number is
// that times `ones`. Linear ops pass the scale on, so it does not matter where a product is scaled:
//
//     bmm(q * 0.5, k * 0.5)  =  0.25 * bmm(q, k)  =  bmm(q, k) / 4
//
// Below ALGEBRA_ROUNDING, only the rules that keep every bit but the sign of a zero apply.
#include "check/equiv/algebra.h"

#include <math.h>

typedef struct Evaluation {
    Interpreter *in;
    Memory *mem;
    CallRecord *record;
    const Node *node;
    const TensorMeta *meta; // of the result
    bool rounds;            // rules that change the rounding may be used
} Evaluation;

// A tensor that was made larger at the ends of its dimensions, to suit a matmul kernel.
typedef struct Padded {
    Elements inner;
    bool with_zeros; // else it is a product of such tensors, whose margin is unknown
} Padded;

static bool is_uniform(const Evaluation *e, Elements x) {
    return x.contents == e->mem->ones;
}

static bool is_number(const Evaluation *e, Elements x, double number) {
    return is_uniform(e, x) && elements_scale(x) == number;
}

// Whether a double holds its numbers, and their sums, as the dtype would.
static bool holds(const Dtype *dtype, double number) {
    if (dtype->kind == DTYPE_FLOAT)
        return dtype->bytes > 1;
    double limit = dtype->kind == DTYPE_BOOL
                       ? INFINITY
                       : ldexp(1, dtype->bytes < 8 ? 8 * dtype->bytes - 1 : 53);
    return dtype->kind <= DTYPE_UINT && fabs(number) < limit &&
           (number >= 0 || dtype->kind != DTYPE_UINT);
}

static Elements folded(const Evaluation *e, double number) {
    return holds(e->meta->dtype, number) ? elements_uniform(e->mem, number, e->meta)
                                         : (Elements){0};
}

// The operand or number for parameter `index`. No meta if it is neither.
static Elements argument(const Evaluation *e, uint32_t index) {
    const Op *op = e->node->op;
    const Value *v = index < op->n_params ? node_param(e->node, index) : NULL;
    if (v && (v->kind == VALUE_FLOAT || fabs((double)value_int(v, INT64_MAX)) < 0x1p53))
        return (Elements){e->mem->ones, e->meta->row_major,
                          scale_of(e->mem, value_number(v, 0), false)};
    for (uint32_t i = 0; v && i < e->record->count; i++)
        if (e->record->reads[i].label == parameter_label(op->params[index].name, index)) {
            Elements x = e->record->reads[i].seen.elements;
            return x.meta && !x.meta->sizes_unknown && !x.meta->special && x.contents
                       ? x
                       : (Elements){0};
        }
    return (Elements){0};
}

// Broadcast and converted to the result's sizes and dtype.
static Elements fitted(const Evaluation *e, Elements x) {
    if (is_uniform(e, x))
        return (Elements){x.contents, e->meta->row_major, x.scale};
    return x.meta ? elements_fitted(e->mem, x, e->meta) : x;
}

static uint64_t base_hash(const Evaluation *e, Elements x) {
    return elements_hash(e->mem, (Elements){x.contents, x.meta});
}

// No meta unless the product can be kept as a scale.
static Elements times(const Evaluation *e, Elements x, double factor) {
    double scale = elements_scale(x) * factor;
    if (factor == 1 || !x.meta)
        return x;
    if (!e->rounds || !isnormal(scale))
        return (Elements){0};
    return (Elements){x.contents, x.meta, scale_of(e->mem, scale, true)};
}

static Elements atom(const Evaluation *e, uint64_t hash) {
    e->record->key = hash;
    if (in_original(e->in))
        VEC_PUSH(e->in->arena, e->in->original.calls, hash);
    return elements_atom(e->mem, hash, e->meta, e->record);
}

static const Padded *padding_of(const Evaluation *e, Elements x) {
    return x.meta && e->rounds ? memo_get(&e->in->padded, elements_hash(e->mem, x)) : NULL;
}

static Elements note_padding(const Evaluation *e, Elements whole, Elements inner, bool with_zeros) {
    Padded padded = {inner, with_zeros};
    if (inner.meta)
        memo_put(e->in->arena, &e->in->padded, elements_hash(e->mem, whole),
                 NEW_COPY(e->in->arena, Padded, &padded, 1));
    return whole;
}

// The result, of which the first corner holds `inner`.
static Elements padded_result(const Evaluation *e, Elements inner) {
    if (!inner.meta || inner.meta->shape == e->meta->shape)
        return inner;
    uint64_t margin = hash_pair(SALT_PADDING, e->record->key);
    AbsTensor whole = tensor_allocate(e->mem, tensor_on_meta(e->meta->row_major),
                                      elements_atom(e->mem, margin, e->meta, e->record));
    Layout corner = whole.meta->layout;
    corner.sizes = inner.meta->layout.sizes;
    AbsTensor view = tensor_on_meta(meta_of_layout(e->mem, &corner, e->meta->dtype, e->meta));
    view.storage = whole.storage;
    tensor_write(e->mem, &view, (Elements){inner.contents, inner.meta}, false);
    return note_padding(e, (Elements){whole.storage->now, whole.meta, inner.scale}, inner, false);
}

static Elements sum_of(const Evaluation *e, Elements a, Elements b, double alpha) {
    const Padded *left = padding_of(e, a), *right = padding_of(e, b);
    if (left && !left->with_zeros) {
        Evaluation inner = *e;
        inner.meta = left->inner.meta;
        Elements other = right ? right->inner : b;
        if (is_uniform(e, other) || meta_broadcast(e->mem, other.meta, inner.meta))
            return padded_result(e, sum_of(&inner, left->inner, other, alpha));
    }
    a = fitted(e, a);
    b = fitted(e, b);
    if (is_uniform(e, a) && is_uniform(e, b))
        return folded(e, elements_scale(a) + alpha * elements_scale(b));
    if (is_number(e, a, 0) || is_number(e, b, 0))
        return is_number(e, b, 0) ? a : times(e, b, alpha);
    // The term with the lesser hash lends its scale, and a number is never that one.
    double scales[2] = {elements_scale(a), alpha * elements_scale(b)};
    uint64_t hashes[2] = {base_hash(e, a), base_hash(e, b)};
    int first = is_uniform(e, a) ||
                (!is_uniform(e, b) &&
                 (hashes[0] == hashes[1] ? scales[1] > scales[0] : hashes[1] < hashes[0]));
    if (!e->rounds)
        return alpha != 1 ? (Elements){0}
                          : atom(e, hash_pair(SALT_SUM,
                                              elements_hash(e->mem, a) + elements_hash(e->mem, b)));
    if (hashes[0] == hashes[1] && isnormal(scales[0] + scales[1]))
        return times(e, (Elements){a.contents, a.meta}, scales[0] + scales[1]);
    const double *ratio = scale_of(e->mem, scales[!first] / scales[first], true);
    return times(
        e,
        atom(e, hash_triple(hash_pair(SALT_SUM, hashes[first]), hashes[!first], scale_hash(ratio))),
        scales[first]);
}

static Elements add(const Evaluation *e, Elements a, Elements b) {
    const Value *alpha = node_arg(e->node, "alpha");
    double factor = alpha ? value_number(alpha, NAN) : 1;
    if (!a.meta || !b.meta || !isnormal(factor))
        return (Elements){0};
    return sum_of(e, a, b, text_starts(e->node->op->brief, "sub") ? -factor : factor);
}

static Elements multiply(const Evaluation *e, Elements a, Elements b) {
    if (!(a = fitted(e, a)).meta || !(b = fitted(e, b)).meta)
        return (Elements){0};
    double scale = elements_scale(a) * elements_scale(b);
    bool integral = e->meta->dtype->kind <= DTYPE_UINT;
    if ((is_uniform(e, a) && is_uniform(e, b)) || (integral && scale == 0))
        return folded(e, scale);
    if (is_uniform(e, a) || is_uniform(e, b))
        return is_uniform(e, a) ? times(e, b, elements_scale(a)) : times(e, a, elements_scale(b));
    return times(e, atom(e, hash_pair(SALT_PRODUCT, base_hash(e, a) + base_hash(e, b))), scale);
}

static Elements quotient(const Evaluation *e, Elements a, Elements b) {
    if (!(a = fitted(e, a)).meta || !(b = fitted(e, b)).meta || e->meta->dtype->kind != DTYPE_FLOAT)
        return (Elements){0};
    double scale = elements_scale(a) / elements_scale(b);
    if (is_uniform(e, b))
        return is_uniform(e, a) ? folded(e, scale) : times(e, a, 1 / elements_scale(b));
    return times(e, atom(e, hash_triple(SALT_QUOTIENT, base_hash(e, a), base_hash(e, b))), scale);
}

static Elements divide(const Evaluation *e, Elements a, Elements b) {
    return value_text(node_arg(e->node, "rounding_mode")) ? (Elements){0} : quotient(e, a, b);
}

static Elements reciprocal(const Evaluation *e, Elements a, Elements none) {
    (void)none;
    return quotient(e, (Elements){e->mem->ones, e->meta->row_major}, a);
}

static Elements negate(const Evaluation *e, Elements a, Elements none) {
    (void)none;
    return is_uniform(e, a) ? folded(e, -elements_scale(a)) : times(e, a, -1);
}

static Elements convert(const Evaluation *e, Elements a, Elements none) {
    (void)none;
    return is_uniform(e, a) ? folded(e, elements_scale(a)) : fitted(e, a);
}

static Elements product(const Evaluation *e, Elements a, Elements b) {
    double scale = elements_scale(a) * elements_scale(b);
    return times(e, atom(e, hash_triple(SALT_MATMUL, base_hash(e, a), base_hash(e, b))), scale);
}

static Elements matmul(const Evaluation *e, Elements a, Elements b) {
    if (!a.meta || !b.meta || e->record->constants)
        return (Elements){0};
    const Padded *left = padding_of(e, a), *right = padding_of(e, b);
    Elements x = left && left->with_zeros ? left->inner : a,
             y = right && right->with_zeros ? right->inner : b;
    Layout layout = e->meta->layout;
    uint32_t rank = layout.rank;
    if ((!left && !right) || rank < 2 || x.meta->layout.rank != rank ||
        y.meta->layout.rank != rank ||
        x.meta->layout.sizes[rank - 1] != y.meta->layout.sizes[rank - 2] ||
        (rank > 2 && x.meta->layout.sizes[0] != y.meta->layout.sizes[0]))
        return product(e, a, b);
    Dim *sizes = NEW_COPY(e->in->arena, Dim, x.meta->layout.sizes, rank);
    sizes[rank - 1] = y.meta->layout.sizes[rank - 1];
    layout.sizes = sizes;
    Evaluation inner = *e;
    inner.meta = meta_of_layout(e->mem, &layout, e->meta->dtype, e->meta);
    return inner.meta ? padded_result(e, product(&inner, x, y)) : (Elements){0};
}

static Elements pad(const Evaluation *e, Elements a, Elements none) {
    (void)none;
    const Value *pads = node_param(e->node, 1);
    bool at_ends = value_is_sequence(pads) && value_number(node_param(e->node, 2), 1) == 0;
    for (uint32_t i = 0; at_ends && i < pads->count; i++)
        at_ends = i % 2 ? value_int(&pads->items[i], -1) >= 0 : value_int(&pads->items[i], -1) == 0;
    return at_ends ? note_padding(e, atom(e, e->record->key), a, true) : (Elements){0};
}

static Elements concatenate(const Evaluation *e, Elements a, Elements b) {
    if (e->record->count != 2)
        return (Elements){0};
    a = e->record->reads[0].seen.elements;
    b = e->record->reads[1].seen.elements;
    if (!a.meta || a.meta->dtype != e->meta->dtype || a.meta->layout.rank != e->meta->layout.rank ||
        !is_number(e, b, 0))
        return (Elements){0};
    const Padded *already = padding_of(e, a);
    return note_padding(e, atom(e, e->record->key),
                        already && already->with_zeros ? already->inner : a, true);
}

// sum, mean, amax and amin. A dimension counts the same from either end.
static Elements reduce(const Evaluation *e, Elements a, Elements none) {
    (void)none;
    const Value *dims = node_arg(e->node, "dim");
    if (text_is(e->node->op->brief, "amin"))
        return is_uniform(e, a) && !a.meta->empty ? folded(e, elements_scale(a)) : (Elements){0};
    if (!a.meta || !a.meta->layout.rank || is_uniform(e, a) || !value_is_sequence(dims) ||
        (text_is(e->node->op->brief, "amax") && elements_scale(a) < 0))
        return (Elements){0};
    uint64_t axes = 0;
    for (uint32_t i = 0; i < dims->count; i++) {
        int64_t rank = a.meta->layout.rank, d = value_int(&dims->items[i], rank);
        if (d < -rank || d >= rank)
            return (Elements){0};
        axes |= UINT64_C(1) << (d + rank) % rank;
    }
    uint64_t hash = hash_triple(str_index(e->node->op->packet), axes, base_hash(e, a));
    return times(e, atom(e, hash), elements_scale(a));
}

// The first operand of the call of `brief` that made all of `x`. No meta if there is none.
static Elements made_from(Elements x, const char *brief) {
    const CallRecord *maker =
        x.contents && !x.contents->patch && !x.scale ? x.contents->record : NULL;
    bool found = maker && maker->count && text_is(maker->op->brief, brief) && x.meta->contiguous;
    return found ? maker->reads[0].seen.elements : (Elements){0};
}

// Whether `rows` marks the rows in which all the inputs of the softmax `y` are -inf. Those are NaN
// in `y`, and _safe_softmax makes them 0.
static bool masks_dead_rows(const Evaluation *e, Elements rows, Elements y) {
    Elements any = made_from(rows, "logical_not");
    Elements dead = made_from(made_from(any, "any"), "logical_not"), x = made_from(dead, "eq");
    Elements scores = made_from(made_from((Elements){y.contents, y.meta}, "div"), "exp");
    scores = made_from((Elements){scores.contents, scores.meta}, "sub");
    return x.meta && scores.meta && base_hash(e, x) == base_hash(e, scores) &&
           value_number(node_param(ref_node(dead.contents->record->site), 1), 0) == -INFINITY &&
           any.meta->layout.rank && any.meta->layout.sizes[any.meta->layout.rank - 1] == 1 &&
           value_int(node_param(ref_node(any.contents->record->site), 1), 0) == -1;
}

static Elements choose(const Evaluation *e, Elements condition, Elements a) {
    Elements b = fitted(e, argument(e, 2));
    if (!condition.meta || !(a = fitted(e, a)).meta || !b.meta)
        return (Elements){0};
    uint64_t yes = elements_hash(e->mem, a), no = elements_hash(e->mem, b);
    if (yes == no || is_uniform(e, condition)) {
        Elements chosen = is_number(e, condition, 0) ? b : a;
        return is_uniform(e, chosen) ? folded(e, elements_scale(chosen)) : chosen;
    }
    if (e->rounds && is_number(e, a, 0) && masks_dead_rows(e, condition, b))
        return b;
    const TensorMeta *wide = meta_broadcast(e->mem, condition.meta, e->meta);
    return wide ? atom(e, hash_triple(base_hash(e, (Elements){condition.contents, wide}), yes, no))
                : (Elements){0};
}

// Any other elementwise op.
static Elements fold(const Evaluation *e, Elements a, Elements b) {
    uint32_t count = e->node->op->n_params;
    double numbers[2] = {elements_scale(a), elements_scale(b)}, result;
    if (!count || count > 2 || !is_uniform(e, a) || (count == 2 && !is_uniform(e, b)))
        return (Elements){0};
    return fold_numbers(e->node->op, numbers, count, &result) ? folded(e, result) : (Elements){0};
}

// Whether two tensors are provably the same, NaNs included.
static Elements is_close(const Evaluation *e, Elements a, Elements b) {
    bool same = a.meta && b.meta && value_int(node_arg(e->node, "equal_nan"), 0) &&
                elements_hash(e->mem, a) == elements_hash(e->mem, b);
    return same ? folded(e, 1) : (Elements){0};
}

typedef Elements (*AlgebraRule)(const Evaluation *e, Elements first, Elements second);

// By the op's name without its namespace and overload, or the underscore of an in-place twin.
static AlgebraRule find_rule(const Op *op) {
    static const struct {
        const char *name;
        AlgebraRule rule;
    } table[] = {
        {"add", add},          {"sub", add},      {"mul", multiply},
        {"div", divide},       {"neg", negate},   {"reciprocal", reciprocal},
        {"mm", matmul},        {"bmm", matmul},   {"constant_pad_nd", pad},
        {"sum", reduce},       {"mean", reduce},  {"amax", reduce},
        {"amin", reduce},      {"where", choose}, {"cat", concatenate},
        {"isclose", is_close},
    };
    size_t length = str_length(op->brief) - text_ends(op->brief, "_");
    for (size_t i = 0; text_starts(op->name, "aten.") && i < COUNT_OF(table); i++)
        if (strlen(table[i].name) == length && text_starts(op->brief, table[i].name))
            return table[i].rule;
    return op->code == OP_CAST ? convert : op_has(op, OP_POINTWISE) ? fold : NULL;
}

Elements algebra_result(Interpreter *in, const CallRecord *record, uint64_t hash,
                        const TensorMeta *meta) {
    const Node *node = ref_node(record->site);
    Evaluation e = {
        in,
        in->mem,
        (CallRecord *)record,
        node,
        meta,
        in->algebra == ALGEBRA_ROUNDING && meta->dtype && meta->dtype->kind == DTYPE_FLOAT};
    bool plain = node->op == record->op && node->op->n_results == 1 && !record->overlaps &&
                 !meta->sizes_unknown && !meta->special && !op_has(node->op, OP_CUSTOM) &&
                 !text_ends(node->op->name, "out");
    AlgebraRule rule = plain ? find_rule(node->op) : NULL;
    double number;
    Elements result =
        plain && record->fill && fill_number(node, op_facts(in, node->op)->fill, &number)
            ? folded(&e, number)
        : rule ? rule(&e, argument(&e, 0), argument(&e, 1))
               : (Elements){0};
    if (!result.meta || result.meta->shape != meta->shape)
        result = elements_atom(in->mem, hash, meta, record);
    algebra_check_precision(in, result, meta->dtype);
    return result;
}

void algebra_check_precision(Interpreter *in, Elements value, const Dtype *dtype) {
    const Contents *origin = value.contents;
    while (origin && origin->patch && !origin->patch->before)
        origin = origin->patch->source;
    if (!in->mem->one_float || !origin || origin == in->mem->ones || !dtype ||
        dtype->kind != DTYPE_FLOAT)
        return;
    uint64_t key = hash_pair(SALT_PRECISION, origin->fingerprint);
    const Dtype *narrowest = memo_get(&in->original.types, key);
    bool as_before = original_did(in, hash_pair(key, MAP_KEY(dtype)));
    if (in_original(in) && (!narrowest || dtype->bytes < narrowest->bytes))
        memo_put(in->arena, &in->original.types, key, dtype);
    else if (!as_before && narrowest && dtype->bytes <= narrowest->bytes)
        note_doubt(in, "%s holds in %s what the original holds in %s", ref_node(in->site)->name,
                   dtype->name, narrowest->name);
}
