// What each view op does to a layout.
#include "shape/layout.h"

#include "support/arith.h"
#include "support/limits.h"

// A layout being edited.
typedef struct Shape {
    Context *ctx;
    uint32_t rank, width;
    Dim offset;
    Dim sizes[LIMIT_RANK + 1], strides[LIMIT_RANK + 1];
} Shape;

static bool shape_begin(Shape *s, Context *ctx, const Layout *base) {
    s->ctx = ctx;
    s->rank = base->rank;
    s->width = base->width;
    s->offset = base->offset;
    for (uint32_t i = 0; i < base->rank; i++) {
        s->sizes[i] = base->sizes[i];
        s->strides[i] = base->strides[i];
    }
    return layout_known(base);
}

static Layout shape_end(Arena *arena, const Shape *s, bool possible) {
    for (uint32_t i = 0; possible && i < s->rank; i++)
        possible = (s->sizes[i] >= 0 || dim_is_symbolic(s->sizes[i])) &&
                   (s->strides[i] >= 0 || dim_is_symbolic(s->strides[i]));
    if (!possible || s->rank > LIMIT_RANK)
        return UNKNOWN_LAYOUT;
    return (Layout){s->rank, s->width, NEW_COPY(arena, Dim, s->sizes, s->rank),
                    NEW_COPY(arena, Dim, s->strides, s->rank), s->offset};
}

// A dimension's index, counted from the end if negative. -1 if there is no such dimension.
static int axis(int64_t dim, uint32_t rank) {
    return dim < -(int64_t)rank || dim >= rank ? -1 : (int)(dim < 0 ? dim + rank : dim);
}

static void drop(Shape *s, int d) {
    size_t after = (--s->rank - (uint32_t)d) * sizeof(Dim);
    memmove(&s->sizes[d], &s->sizes[d + 1], after);
    memmove(&s->strides[d], &s->strides[d + 1], after);
}

static void insert(Shape *s, uint32_t d, Dim size, Dim stride) {
    size_t after = (s->rank++ - d) * sizeof(Dim);
    memmove(&s->sizes[d + 1], &s->sizes[d], after);
    memmove(&s->strides[d + 1], &s->strides[d], after);
    s->sizes[d] = size;
    s->strides[d] = stride;
}

static void advance(Shape *s, int d, Dim steps) {
    s->offset = dim_add(s->ctx, s->offset, dim_mul(s->ctx, steps, s->strides[d]));
}

// An index that may count from the end. Unknown if its sign is.
static Dim from_start(Context *ctx, Dim index, Dim size) {
    if (dim_le(ctx, 0, index))
        return index;
    return dim_lt(ctx, index, 0) ? dim_add(ctx, index, size) : DIM_UNKNOWN;
}

static Dim slice_bound(Context *ctx, Dim index, Dim size) {
    if (index > LIMIT_TENSOR_BYTES)
        return size;
    return dim_min(ctx, dim_max(ctx, from_start(ctx, index, size), 0), size);
}

static bool slice(Shape *s, int64_t dim, Dim start, Dim end, Dim step) {
    Context *ctx = s->ctx;
    int d = axis(dim, s->rank);
    if (d < 0 || !dim_le(ctx, 1, step))
        return false;
    start = slice_bound(ctx, start, s->sizes[d]);
    end = slice_bound(ctx, end, s->sizes[d]);
    Dim length = end == s->sizes[d] || start == 0 ? dim_sub(ctx, end, start)
                                                  : dim_max(ctx, dim_sub(ctx, end, start), 0);
    advance(s, d, start);
    s->sizes[d] = dim_floordiv(ctx, dim_add(ctx, length, dim_sub(ctx, step, 1)), step);
    s->strides[d] = dim_mul(ctx, s->strides[d], step);
    return true;
}

static bool narrow(Shape *s, int64_t dim, Dim start, Dim length) {
    int d = axis(dim, s->rank);
    if (d < 0)
        return false;
    advance(s, d, from_start(s->ctx, start, s->sizes[d]));
    s->sizes[d] = length;
    return true;
}

static bool select_index(Shape *s, int64_t dim, Dim index) {
    int d = axis(dim, s->rank);
    if (d < 0)
        return false;
    index = from_start(s->ctx, index, s->sizes[d]);
    if (dim_lt(s->ctx, index, 0) || dim_le(s->ctx, s->sizes[d], index))
        return false;
    advance(s, d, index);
    drop(s, d);
    return true;
}

static bool diagonal(Shape *s, int64_t shift, int64_t dim1, int64_t dim2) {
    Context *ctx = s->ctx;
    int a = axis(dim1, s->rank), b = axis(dim2, s->rank);
    if (a < 0 || b < 0 || a == b || !dim_is_constant(shift))
        return false;
    Dim size = dim_min(ctx, dim_sub(ctx, s->sizes[a], max_i64(-shift, 0)),
                       dim_sub(ctx, s->sizes[b], max_i64(shift, 0)));
    size = dim_max(ctx, size, 0);
    Dim stride = dim_add(ctx, s->strides[a], s->strides[b]);
    if (size != 0)
        advance(s, shift >= 0 ? b : a, max_i64(shift, -shift));
    drop(s, a > b ? a : b);
    drop(s, a > b ? b : a);
    insert(s, s->rank, size, stride);
    return true;
}

static Dim product(Context *ctx, const Dim *dims, uint32_t count) {
    Dim total = 1;
    for (uint32_t i = 0; i < count; i++)
        total = dim_mul(ctx, total, dims[i]);
    return total;
}

// The old dimensions fall into runs that are contiguous with each other. A view exists if the new
// dimensions can be grouped to match the runs.
static bool reshape(Shape *s, uint32_t rank, const Dim *sizes) {
    Context *ctx = s->ctx;
    Dim numel = product(ctx, s->sizes, s->rank), strides[LIMIT_RANK];
    if (rank > LIMIT_RANK || !dim_same(numel, product(ctx, sizes, rank)))
        return false;
    contiguous_strides(ctx, rank, sizes, strides);
    int next = (int)rank - 1;
    Dim run = 1, taken = 1, unit = s->rank ? s->strides[s->rank - 1] : 1;
    for (int d = (int)s->rank - 1; d >= 0 && numel != 0; d--) {
        run = dim_mul(ctx, run, s->sizes[d]);
        if (d > 0 && (s->sizes[d - 1] == 1 || dim_same(s->strides[d - 1], dim_mul(ctx, run, unit))))
            continue;
        for (; next >= 0 && (taken != run || sizes[next] == 1); next--) {
            strides[next] = dim_mul(ctx, taken, unit);
            taken = dim_mul(ctx, taken, sizes[next]);
        }
        if (!dim_same(taken, run))
            return false;
        run = taken = 1;
        unit = d > 0 ? s->strides[d - 1] : unit;
    }
    s->rank = rank;
    for (uint32_t i = 0; i < rank; i++) {
        s->sizes[i] = sizes[i];
        s->strides[i] = strides[i];
    }
    return true;
}

static bool reinterpret(Shape *s, uint32_t width) {
    Context *ctx = s->ctx;
    if (width == s->width)
        return true;
    if (s->rank == 0 || s->strides[s->rank - 1] != 1)
        return false;
    for (uint32_t i = 0; i < s->rank; i++) {
        Dim *scaled = i + 1 == s->rank ? &s->sizes[i] : &s->strides[i];
        *scaled = dim_floordiv(ctx, dim_mul(ctx, *scaled, s->width), width);
    }
    s->offset = dim_floordiv(ctx, dim_mul(ctx, s->offset, s->width), width);
    s->width = width;
    return true;
}

// A node whose arguments are being read.
typedef struct Reader {
    const Graph *g;
    const Node *node;
} Reader;

static int64_t int_param(Reader r, uint32_t index) {
    return value_int(node_param(r.node, index), INT64_MIN);
}

static Dim dim_or(Reader r, const Value *v, Dim if_none) {
    return !v || v->kind == VALUE_NONE ? if_none : node_dim(r.g, r.node, v);
}

static Dim dim_param(Reader r, uint32_t index, Dim if_none) {
    return dim_or(r, node_param(r.node, index), if_none);
}

static bool read_dims(Reader r, const Value *list, Dim *dims, uint32_t *count) {
    if (!value_is_sequence(list) || list->count > LIMIT_RANK)
        return false;
    *count = list->count;
    for (uint32_t i = 0; i < list->count; i++)
        dims[i] = node_dim(r.g, r.node, &list->items[i]);
    return true;
}

static bool apply_view(Shape *s, Reader r) {
    Dim sizes[LIMIT_RANK];
    uint32_t rank;
    if (!read_dims(r, node_param(r.node, 1), sizes, &rank))
        return false;
    for (uint32_t i = 0; i < rank; i++)
        if (sizes[i] == -1) {
            sizes[i] = 1;
            sizes[i] = dim_floordiv(s->ctx, product(s->ctx, s->sizes, s->rank),
                                    product(s->ctx, sizes, rank));
        }
    return reshape(s, rank, sizes);
}

static bool apply_permute(Shape *s, Reader r) {
    Dim order[LIMIT_RANK];
    uint32_t rank;
    if (!read_dims(r, node_param(r.node, 1), order, &rank) || rank != s->rank)
        return false;
    Shape old = *s;
    uint64_t seen = 0;
    for (uint32_t i = 0; i < rank; i++) {
        int d = axis(order[i], rank);
        if (d < 0 || (seen >> d & 1))
            return false;
        seen |= (uint64_t)1 << d;
        s->sizes[i] = old.sizes[d];
        s->strides[i] = old.strides[d];
    }
    return true;
}

static bool transpose(Shape *s, int64_t dim0, int64_t dim1) {
    int a = axis(dim0, s->rank), b = axis(dim1, s->rank);
    if (a < 0 || b < 0)
        return s->rank == 0;
    Dim size = s->sizes[a], stride = s->strides[a];
    s->sizes[a] = s->sizes[b];
    s->strides[a] = s->strides[b];
    s->sizes[b] = size;
    s->strides[b] = stride;
    return true;
}

static bool unsqueeze(Shape *s, int64_t dim) {
    int d = axis(dim, s->rank + 1);
    if (d >= 0)
        insert(s, (uint32_t)d, 1,
               d < (int)s->rank ? dim_mul(s->ctx, s->sizes[d], s->strides[d]) : 1);
    return d >= 0;
}

static bool apply_expand(Shape *s, Reader r) {
    Dim sizes[LIMIT_RANK];
    uint32_t rank;
    if (!read_dims(r, node_param(r.node, 1), sizes, &rank) || rank < s->rank)
        return false;
    bool was_scalar = s->rank == 0;
    for (uint32_t i = rank, old_rank = s->rank; i-- > 0;) {
        if (i < rank - old_rank)
            unsqueeze(s, 0);
        uint32_t d = i - (rank - s->rank);
        if (was_scalar)
            s->strides[d] = 0;
        if (sizes[i] == -1 || sizes[i] == s->sizes[d])
            continue;
        if (s->sizes[d] != 1)
            return false;
        s->sizes[d] = sizes[i];
        s->strides[d] = 0;
    }
    return true;
}

// A symbolic size is never 1 here: PyTorch specialises such sizes.
static bool apply_squeeze(Shape *s, Reader r) {
    const Value *which = node_param(r.node, 1);
    uint64_t chosen = which ? 0 : UINT64_MAX;
    uint32_t count = value_is_sequence(which) ? which->count : which != NULL;
    for (uint32_t i = 0; i < count && s->rank; i++) {
        int d = axis(value_int(value_is_sequence(which) ? &which->items[i] : which, INT64_MIN),
                     s->rank);
        if (d < 0)
            return false;
        chosen |= (uint64_t)1 << d;
    }
    for (int d = (int)s->rank - 1; d >= 0; d--)
        if ((chosen >> d & 1) && s->sizes[d] == 1)
            drop(s, d);
    return true;
}

static bool as_strided(Shape *s, Reader r, const Value *sizes, const Value *strides,
                       const Value *offset) {
    uint32_t count;
    s->offset = dim_or(r, offset, s->offset);
    return read_dims(r, sizes, s->sizes, &s->rank) && read_dims(r, strides, s->strides, &count) &&
           count == s->rank;
}

static bool apply_unfold(Shape *s, Reader r) {
    int d = axis(int_param(r, 1), s->rank);
    Dim size = dim_param(r, 2, DIM_UNKNOWN), step = dim_param(r, 3, DIM_UNKNOWN);
    if (d < 0 || step <= 0)
        return false;
    insert(s, s->rank, size, s->strides[d]);
    s->sizes[d] =
        dim_add(s->ctx, dim_floordiv(s->ctx, dim_sub(s->ctx, s->sizes[d], size), step), 1);
    s->strides[d] = dim_mul(s->ctx, s->strides[d], step);
    return true;
}

// Where the pieces of each split_with_sizes of a graph begin.
typedef struct PartStarts {
    Map first; // by split, to an index in `starts`
    VEC(Dim) starts;
} PartStarts;

static Dim piece_start(Reader r, const Value *lengths, int64_t index) {
    Graph *g = (Graph *)r.g;
    PartStarts *cache = g->part_starts =
        g->part_starts ? g->part_starts : NEW(g->arena, PartStarts, 1);
    uint32_t *first = map_slot(g->arena, &cache->first, (uint64_t)(r.node - g->nodes));
    if (*first == MAP_NONE) {
        *first = cache->starts.count;
        Dim start = 0;
        for (uint32_t i = 0; i < lengths->count; i++) {
            VEC_PUSH(g->arena, cache->starts, start);
            start = dim_add(g->ctx, start, node_dim(g, r.node, &lengths->items[i]));
        }
    }
    return cache->starts.items[*first + index];
}

// Piece `index` of a split, chunk or unbind.
static bool apply_piece(Shape *s, Reader r, int64_t index) {
    Context *ctx = s->ctx;
    OpCode code = r.node->op->code;
    if (code == OP_UNBIND)
        return select_index(s, int_param(r, 1), index);
    int d = axis(int_param(r, 2), s->rank);
    const Value *lengths = node_param(r.node, 1);
    if (d < 0 || index < 0 || (code != OP_SPLIT && code != OP_CHUNK))
        return false;
    if (value_is_sequence(lengths)) {
        if (index >= lengths->count)
            return false;
        advance(s, d, piece_start(r, lengths, index));
        return narrow(s, d, 0, node_dim(r.g, r.node, &lengths->items[index]));
    }
    Dim length = node_dim(r.g, r.node, lengths);
    if (code == OP_CHUNK)
        length = dim_floordiv(ctx, dim_add(ctx, s->sizes[d], dim_sub(ctx, length, 1)), length);
    Dim start = dim_mul(ctx, length, index);
    return narrow(s, d, start, dim_min(ctx, length, dim_sub(ctx, s->sizes[d], start)));
}

// The views that scatters mirror. Their own arguments start at `first`.
static bool apply_window(Shape *s, Reader r, uint32_t first) {
    switch (r.node->op->code) {
    case OP_SLICE:
    case OP_SLICE_SCATTER:
        return slice(s, int_param(r, first), dim_param(r, first + 1, 0),
                     dim_param(r, first + 2, INT64_MAX), dim_param(r, first + 3, 1));
    case OP_SELECT:
    case OP_SELECT_SCATTER:
        return select_index(s, int_param(r, first), dim_param(r, first + 1, DIM_UNKNOWN));
    case OP_DIAGONAL:
    case OP_DIAGONAL_SCATTER:
        return diagonal(s, int_param(r, first), int_param(r, first + 1), int_param(r, first + 2));
    case OP_AS_STRIDED:
    case OP_AS_STRIDED_SCATTER:
        return as_strided(s, r, node_param(r.node, first), node_param(r.node, first + 1),
                          node_param(r.node, first + 2));
    default:
        return false;
    }
}

static bool apply(Shape *s, Reader r) {
    const Value *second = node_param(r.node, 1);
    switch (r.node->op->code) {
    case OP_ALIAS:
        return true;
    case OP_VIEW:
    case OP_RESHAPE:
        return apply_view(s, r);
    case OP_VIEW_DTYPE:
        return second && second->kind == VALUE_DTYPE && reinterpret(s, second->dtype->bytes);
    case OP_PERMUTE:
        return apply_permute(s, r);
    case OP_TRANSPOSE:
        return transpose(s, int_param(r, 1), int_param(r, 2));
    case OP_T:
        return s->rank <= 2 && transpose(s, 0, -1);
    case OP_EXPAND:
        return apply_expand(s, r);
    case OP_SQUEEZE:
        return apply_squeeze(s, r);
    case OP_UNSQUEEZE:
        return unsqueeze(s, int_param(r, 1));
    case OP_NARROW:
        return narrow(s, int_param(r, 1), dim_param(r, 2, DIM_UNKNOWN),
                      dim_param(r, 3, DIM_UNKNOWN));
    case OP_UNFOLD:
        return apply_unfold(s, r);
    case OP_VIEW_AS_REAL:
        insert(s, s->rank, 1, 1);
        return s->width >= 2 && reinterpret(s, s->width / 2);
    case OP_VIEW_AS_COMPLEX:
        return s->width <= 8 && reinterpret(s, 2 * s->width) && select_index(s, -1, 0);
    case OP_GETITEM:
        return apply_piece(s, (Reader){r.g, &r.g->nodes[r.node->inputs[0]]},
                           value_int(second, DIM_UNKNOWN));
    default:
        return !op_is_scatter(r.node->op) && apply_window(s, r, 1);
    }
}

Layout layout_of_view(Arena *arena, const Graph *g, NodeId id, const Layout *base) {
    Shape s;
    return shape_end(arena, &s,
                     shape_begin(&s, g->ctx, base) && apply(&s, (Reader){g, &g->nodes[id]}));
}

Layout layout_of_scatter(Arena *arena, const Graph *g, NodeId id, const Layout *base) {
    Shape s;
    Reader r = {g, &g->nodes[id]};
    return shape_end(arena, &s,
                     shape_begin(&s, g->ctx, base) && op_is_scatter(r.node->op) &&
                         apply_window(&s, r, 2));
}

Layout layout_of_scattered(Arena *arena, const Graph *g, NodeId id, const Layout *base) {
    Layout layout = layout_of_scatter(arena, g, id, base);
    NodeId source = node_operand_at(&g->nodes[id], 1);
    const Type *type = source == NO_NODE ? NULL : g->nodes[source].type;
    if (!layout_known(&layout) || !type || !type_is_tensor(type) || type->rank != layout.rank)
        return layout;
    for (uint32_t d = 0; d < layout.rank; d++)
        if (type->sizes[d] != layout.sizes[d] &&
            (type->sizes[d] == DIM_UNKNOWN || !dim_is_symbolic(layout.sizes[d])))
            return layout;
    layout.sizes = type->sizes;
    return layout;
}

Layout layout_of_base_view(Arena *arena, const Graph *g, NodeId id, const BaseView *view,
                           const Layout *base) {
    Shape s;
    Reader r = {g, &g->nodes[id]};
    const Value *const *args = view->args;
    bool possible = shape_begin(&s, g->ctx, base);
    if (possible && view->code == OP_AS_STRIDED)
        possible = as_strided(&s, r, args[0], args[1], args[2]);
    else if (possible && view->code == OP_SLICE)
        possible = slice(&s, value_int(args[0], INT64_MIN), dim_or(r, args[1], 0),
                         dim_or(r, args[2], INT64_MAX), 1);
    return shape_end(arena, &s, possible);
}

Layout layout_select(Arena *arena, Context *ctx, const Layout *base, int64_t dim, Dim index) {
    Shape s;
    return shape_end(arena, &s, shape_begin(&s, ctx, base) && select_index(&s, dim, index));
}
