// What can be proved of layouts: equality, density, overlap.
#include "shape/layout.h"

#include "support/arith.h"
#include "support/limits.h"

Layout layout_of_type(const Type *type, Dim offset) {
    if (!type_is_tensor(type) || !type->strides ||
        (type->special && (strstr(type->special, "sparse") || strstr(type->special, "jagged") ||
                           strstr(type->special, "mkldnn"))))
        return UNKNOWN_LAYOUT;
    return (Layout){type->rank, type->dtype->bytes, type->sizes, type->strides, offset};
}

Dim layout_span(Context *ctx, const Layout *layout) {
    return layout_known(layout) ? strided_span(ctx, layout->rank, layout->sizes, layout->strides)
                                : DIM_UNKNOWN;
}

static bool is_empty(const Layout *layout) {
    for (uint32_t i = 0; i < layout->rank; i++)
        if (layout->sizes[i] == 0)
            return true;
    return false;
}

bool layout_same(const Layout *a, const Layout *b) {
    if (!layout_known(a) || a->width != b->width || a->rank != b->rank ||
        !dim_same(a->offset, b->offset))
        return false;
    for (uint32_t i = 0; i < a->rank; i++)
        if (!dim_same(a->sizes[i], b->sizes[i]) ||
            (a->sizes[i] != 1 && !dim_same(a->strides[i], b->strides[i])))
            return false;
    return true;
}

bool layout_is_contiguous(Context *ctx, const Layout *layout) {
    Dim expected = 1;
    for (uint32_t i = layout->rank; i-- > 0;) {
        if (layout->sizes[i] != 1 && !dim_same(layout->strides[i], expected))
            return is_empty(layout);
        expected = dim_mul(ctx, expected, layout->sizes[i]);
    }
    return layout_known(layout);
}

// Takes the dimensions from the innermost outwards. Each must start where the earlier ones end or,
// if `gaps` are allowed, further on.
static bool nests(Context *ctx, const Layout *layout, bool gaps) {
    if (!layout_known(layout) || is_empty(layout))
        return layout_known(layout);
    uint64_t left = 0;
    for (uint32_t i = 0; i < layout->rank; i++)
        left |= (uint64_t)(layout->sizes[i] != 1) << i;
    for (Dim extent = 1; left;) {
        int next = -1;
        for (int i = 0; i < (int)layout->rank; i++) {
            Dim stride = layout->strides[i];
            if ((left >> i & 1) &&
                (gaps ? dim_le(ctx, extent, stride) : dim_same(extent, stride)) &&
                (next < 0 || dim_le(ctx, stride, layout->strides[next])))
                next = i;
        }
        if (next < 0)
            return false;
        left &= ~((uint64_t)1 << next);
        extent = dim_add(ctx, extent,
                         dim_mul(ctx, dim_sub(ctx, layout->sizes[next], 1), layout->strides[next]));
    }
    return true;
}

bool layout_is_dense(Context *ctx, const Layout *layout) {
    return nests(ctx, layout, false);
}

bool layout_is_injective(Context *ctx, const Layout *layout) {
    return nests(ctx, layout, true) || nests(ctx, layout, false);
}

static Dim first_byte(Context *ctx, const Layout *layout) {
    return dim_mul(ctx, layout->offset, layout->width);
}

static Dim end_byte(Context *ctx, const Layout *layout) {
    return dim_mul(ctx, dim_add(ctx, layout->offset, layout_span(ctx, layout)), layout->width);
}

// Two layouts share a byte when sum(stride * x) = distance has a solution with each x in its
// range. What is symbolic becomes an unbounded multiple of its constant factor, which can only add
// solutions.
typedef __int128 Wide;

typedef struct StrideTerm {
    int64_t stride;
    Wide least, most;
    Wide rest_least, rest_most; // what the later steps can add up to
    int64_t divisor;            // of this stride and the later ones
} StrideTerm;

typedef struct Equation {
    StrideTerm steps[2 * LIMIT_RANK + 3];
    uint32_t count, budget;
} Equation;

#define UNBOUNDED ((int64_t)1 << 56)

// Splits `d` into a constant and an unknown multiple of *factor.
static int64_t constant_part(const Context *ctx, Dim d, int64_t *factor) {
    *factor = 0;
    if (dim_is_constant(d))
        return d;
    uint32_t count;
    const DimTerm *terms = dim_terms(ctx, d, &count);
    for (uint32_t i = 0; i < count && terms[i].count; i++) {
        *factor = gcd(*factor, terms[i].coefficient);
    }
    return terms[count - 1].count ? 0 : terms[count - 1].coefficient;
}

static void add_step(Equation *e, int64_t stride, Wide least, Wide most) {
    if (stride == 0 || (least == 0 && most == 0))
        return;
    uint32_t at = 0;
    while (at < e->count && e->steps[at].stride > stride)
        at++;
    if (at == e->count || e->steps[at].stride != stride) {
        memmove(&e->steps[at + 1], &e->steps[at], (e->count++ - at) * sizeof(StrideTerm));
        e->steps[at] = (StrideTerm){.stride = stride};
    }
    e->steps[at].least += least;
    e->steps[at].most += most;
}

static bool add_layout(Context *ctx, Equation *e, const Layout *layout, bool negated) {
    for (uint32_t i = 0; i <= layout->rank; i++) {
        // The bytes of an element count as one more dimension.
        Dim size = i < layout->rank ? layout->sizes[i] : layout->width;
        Dim stride = i < layout->rank ? dim_mul(ctx, layout->strides[i], layout->width) : 1;
        if (size == 1)
            continue;
        if (stride == DIM_UNKNOWN)
            return false;
        int64_t factor, constant = constant_part(ctx, stride, &factor);
        int64_t last = dim_is_constant(size) ? size - 1 : UNBOUNDED;
        if (constant < 0 || constant > UNBOUNDED || factor > UNBOUNDED || last < 0 ||
            last > UNBOUNDED)
            return false;
        if (factor)
            add_step(e, gcd(factor, constant), -UNBOUNDED, UNBOUNDED);
        else
            add_step(e, constant, negated ? -last : 0, negated ? 0 : last);
    }
    return true;
}

static Wide floor_quotient(Wide a, int64_t b) {
    return a / b - (a % b < 0);
}

// True also when the search runs out of budget.
static bool may_solve(Equation *e, uint32_t at, Wide distance) {
    if (at == e->count)
        return distance == 0;
    const StrideTerm *step = &e->steps[at];
    if (distance % step->divisor != 0)
        return false;
    Wide low = -floor_quotient(step->rest_most - distance, step->stride);
    Wide high = floor_quotient(distance - step->rest_least, step->stride);
    high = high < step->most ? high : step->most;
    for (Wide x = low > step->least ? low : step->least; x <= high; x++) {
        if (e->budget == 0)
            return true;
        e->budget--;
        if (may_solve(e, at + 1, distance - x * step->stride))
            return true;
    }
    return false;
}

bool layout_disjoint(Context *ctx, const Layout *a, const Layout *b) {
    if (!layout_known(a) || !layout_known(b))
        return false;
    Dim start_a = first_byte(ctx, a), start_b = first_byte(ctx, b);
    if (is_empty(a) || is_empty(b) || dim_le(ctx, end_byte(ctx, a), start_b) ||
        dim_le(ctx, end_byte(ctx, b), start_a))
        return true;
    Dim distance = dim_sub(ctx, start_b, start_a);
    Equation e;
    e.count = 0;
    e.budget = 2048;
    if (distance == DIM_UNKNOWN || distance == 0 || !add_layout(ctx, &e, a, false) ||
        !add_layout(ctx, &e, b, true))
        return false;
    int64_t factor, constant = constant_part(ctx, distance, &factor);
    if (factor > UNBOUNDED)
        return false;
    add_step(&e, factor, -UNBOUNDED, UNBOUNDED);
    StrideTerm later = {0};
    for (uint32_t i = e.count; i-- > 0; later = e.steps[i]) {
        e.steps[i].rest_least = later.rest_least + later.least * later.stride;
        e.steps[i].rest_most = later.rest_most + later.most * later.stride;
        e.steps[i].divisor = gcd(later.divisor, e.steps[i].stride);
    }
    return !may_solve(&e, 0, constant);
}

// The coordinates of a layout, with dimensions that follow on from each other joined.
typedef struct Box {
    uint32_t rank;
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
    Dim reached[LIMIT_RANK]; // the largest coordinate that another layout needs
} Box;

static void box_begin(Context *ctx, Box *box, const Layout *layout) {
    box->rank = 0;
    for (uint32_t i = 0; i < layout->rank; i++) {
        Dim size = layout->sizes[i], stride = layout->strides[i];
        for (uint32_t d = box->rank; d-- > 0 && size != 1;) {
            bool inside = dim_same(box->strides[d], dim_mul(ctx, size, stride));
            if (!inside && !dim_same(stride, dim_mul(ctx, box->sizes[d], box->strides[d])))
                continue;
            stride = inside ? stride : box->strides[d];
            size = dim_mul(ctx, size, box->sizes[d]);
            box->sizes[d] = box->sizes[--box->rank];
            box->strides[d] = box->strides[box->rank];
        }
        box->sizes[box->rank] = size;
        box->strides[box->rank] = stride;
        box->reached[box->rank] = 0;
        box->rank += size != 1;
    }
}

// Walks `distance` elements, `times` over, taking the widest steps first. False if the box's
// strides do not add up to it.
static bool box_walk(Context *ctx, Box *box, Dim distance, Dim times) {
    while (distance != 0) {
        int best = -1;
        for (int d = 0; d < (int)box->rank; d++) {
            Dim stride = box->strides[d];
            bool fits = dim_is_constant(distance) ? stride > 0 && stride <= distance
                                                  : dim_same(stride, distance);
            best = fits && (best < 0 || stride > box->strides[best]) ? d : best;
        }
        if (best < 0)
            return false;
        Dim steps = dim_floordiv(ctx, distance, box->strides[best]);
        box->reached[best] = dim_add(ctx, box->reached[best], dim_mul(ctx, steps, times));
        distance = dim_mod(ctx, distance, box->strides[best]);
    }
    return true;
}

static bool covers_box(Context *ctx, const Layout *outer, const Layout *inner) {
    Box box;
    box_begin(ctx, &box, outer);
    bool within = box_walk(ctx, &box, dim_sub(ctx, inner->offset, outer->offset), 1);
    for (uint32_t i = 0; i < inner->rank && within; i++)
        within = inner->sizes[i] == 1 ||
                 box_walk(ctx, &box, inner->strides[i], dim_sub(ctx, inner->sizes[i], 1));
    for (uint32_t d = 0; d < box.rank && within; d++)
        within = dim_lt(ctx, box.reached[d], box.sizes[d]);
    return within;
}

bool layout_covers(Context *ctx, const Layout *outer, const Layout *inner) {
    if (!layout_known(outer) || !layout_known(inner))
        return false;
    if (is_empty(inner) || layout_same(outer, inner))
        return true;
    if (layout_is_dense(ctx, outer))
        return dim_le(ctx, first_byte(ctx, outer), first_byte(ctx, inner)) &&
               dim_le(ctx, end_byte(ctx, inner), end_byte(ctx, outer));
    return outer->width == inner->width && covers_box(ctx, outer, inner);
}
