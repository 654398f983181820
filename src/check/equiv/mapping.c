#include "check/equiv/mapping.h"

#include "check/equiv/fingerprint.h"

static size_t mapping_bytes(const Mapping *map) {
    return offsetof(Mapping, axes) + map->rank * sizeof(Axis);
}

void mapping_copy(Mapping *to, const Mapping *from) {
    memmove(to, from, mapping_bytes(from));
}

const Mapping *mapping_save(Arena *arena, const Mapping *map) {
    return arena_copy(arena, map, 1, mapping_bytes(map));
}

void mapping_of_layouts(Context *ctx, const Layout *from, const Layout *to, Mapping *map) {
    Dim width = from->width;
    map->from = dim_mul(ctx, from->offset, width);
    map->to = dim_mul(ctx, to->offset, width);
    for (uint32_t d = 0; d < from->rank; d++)
        map->axes[d] = (Axis){from->sizes[d], dim_mul(ctx, from->strides[d], width),
                              dim_mul(ctx, to->strides[d], width)};
    map->axes[from->rank] = (Axis){width, 1, 1};
    map->rank = from->rank + 1;
    mapping_tidy(ctx, map);
}

static bool is_wider(Context *ctx, const Axis *a, const Axis *b) {
    if (a->from == b->from)
        return dim_hint(ctx, a->to) > dim_hint(ctx, b->to);
    if (dim_is_constant(a->from) && dim_is_constant(b->from))
        return a->from > b->from;
    if (dim_le(ctx, a->from, b->from))
        return false;
    return dim_le(ctx, b->from, a->from) || dim_hint(ctx, a->from) > dim_hint(ctx, b->from);
}

static bool continues(Context *ctx, const Axis *outer, const Axis *inner) {
    return dim_same(outer->from, dim_mul(ctx, inner->size, inner->from)) &&
           dim_same(outer->to, dim_mul(ctx, inner->size, inner->to)) &&
           dim_mul(ctx, outer->size, inner->size) != DIM_UNKNOWN;
}

void mapping_tidy(Context *ctx, Mapping *map) {
    Axis *axes = map->axes;
    uint32_t sorted = 0;
    for (uint32_t d = 0; d < map->rank; d++) {
        Axis axis = axes[d];
        if (axis.size == 1)
            continue;
        uint32_t at = sorted++;
        for (; at > 0 && is_wider(ctx, &axis, &axes[at - 1]); at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    map->rank = 0;
    for (uint32_t d = 0; d < sorted; d++) {
        Axis axis = axes[d];
        if (map->rank && continues(ctx, &axes[map->rank - 1], &axis))
            axis.size = dim_mul(ctx, axis.size, axes[--map->rank].size);
        axes[map->rank++] = axis;
    }
}

void mapping_identity(const Mapping *map, Mapping *identity) {
    mapping_copy(identity, map);
    identity->to = identity->from;
    for (uint32_t d = 0; d < map->rank; d++)
        identity->axes[d].to = identity->axes[d].from;
}

uint64_t mapping_axes_hash(const Mapping *map) {
    uint64_t hash = map->rank;
    for (uint32_t d = 0; d < map->rank; d++) {
        const Axis *axis = &map->axes[d];
        hash = scramble(scramble(scramble(hash + axis->size) + axis->from) + axis->to);
    }
    return hash;
}

bool mapping_is_static(const Mapping *map) {
    for (uint32_t d = 0; d < map->rank; d++)
        if (map->axes[d].size < 0 || map->axes[d].from < 0 || map->axes[d].to < 0)
            return false;
    return map->from >= 0 && map->to >= 0;
}

// The distance from the first index of an axis to its last, in steps of `stride`.
static Dim axis_reach(Context *ctx, Dim size, Dim stride) {
    return dim_mul(ctx, dim_sub(ctx, size, 1), stride);
}

bool mapping_is_nested(const Bounds *bounds, const Mapping *map) {
    Context *ctx = bounds->ctx;
    Dim reach = 0;
    for (uint32_t d = map->rank; d-- > 0;) {
        if (!bounds_lt(bounds, reach, map->axes[d].from))
            return false;
        reach = dim_add(ctx, reach, axis_reach(ctx, map->axes[d].size, map->axes[d].from));
    }
    return true;
}

// A term divided by another, rounded towards zero; 0 unless it has all of the divisor's atoms.
static Dim term_quotient(Context *ctx, const DimTerm *term, const DimTerm *divisor) {
    Dim quotient = dim_from_int(term->coefficient / divisor->coefficient);
    uint32_t matched = 0;
    for (uint32_t i = 0; i < term->count; i++) {
        const DimAtom *atom = term->atoms[i];
        if (matched < divisor->count && atom == divisor->atoms[matched])
            matched++;
        else
            quotient =
                dim_mul(ctx, quotient,
                        atom->symbol ? dim_symbol(ctx, atom->symbol->name)
                                     : dim_apply(ctx, atom->function, atom->args, atom->count));
    }
    return matched == divisor->count ? quotient : 0;
}

// A guess at a / b. Callers work out the remainder, so a poor guess costs only precision.
static Dim guess_quotient(Context *ctx, Dim a, Dim b) {
    if (a == b)
        return 1;
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN || (dim_is_constant(b) && b <= 0))
        return 0;
    if (dim_is_constant(a))
        return dim_is_constant(b) ? a / b : 0;
    DimTerm constant = {.coefficient = b};
    uint32_t count = 1;
    const DimTerm *divisor = dim_is_constant(b) ? &constant : dim_terms(ctx, b, &count);
    if (count != 1 || divisor->coefficient <= 0) {
        Dim quotient = dim_floordiv(ctx, a, b);
        return dim_mul(ctx, quotient, b) == a ? quotient : 0;
    }
    Dim quotient = 0;
    const DimTerm *terms = dim_terms(ctx, a, &count);
    for (uint32_t i = 0; i < count; i++)
        quotient = dim_add(ctx, quotient, term_quotient(ctx, &terms[i], divisor));
    return quotient;
}

static Dim exact_quotient(Context *ctx, Dim a, Dim b) {
    Dim quotient = guess_quotient(ctx, a, b);
    return dim_same(dim_mul(ctx, quotient, b), a) ? quotient : DIM_UNKNOWN;
}

// Writes a distance as a number of steps, none negative, along each axis.
static bool find_steps(const Bounds *bounds, Dim distance, const Mapping *outer, Dim *steps) {
    Context *ctx = bounds->ctx;
    for (uint32_t d = 0; d < outer->rank; d++) {
        steps[d] = 0;
        if (distance == 0)
            continue;
        Dim stride = outer->axes[d].from;
        steps[d] = guess_quotient(ctx, distance, stride);
        distance = dim_sub(ctx, distance, dim_mul(ctx, steps[d], stride));
        if (distance != 0 && dim_lt(ctx, distance, 0)) {
            steps[d] = dim_sub(ctx, steps[d], 1);
            distance = dim_add(ctx, distance, stride);
        }
        if (!bounds_le(bounds, 0, steps[d]))
            return false;
    }
    return distance == 0;
}

static Dim steps_to(Context *ctx, const Mapping *outer, const Dim *steps) {
    Dim total = 0;
    for (uint32_t d = 0; d < outer->rank; d++)
        if (steps[d] != 0)
            total = dim_add(ctx, total, dim_mul(ctx, steps[d], outer->axes[d].to));
    return total;
}

// If `axis` runs the length of one of outer's axes several times over, leaves the first run in it
// and returns the axis that counts the runs. Otherwise that has size 1.
static Axis peel_runs(Context *ctx, Axis *axis, const Mapping *outer, const Dim *steps) {
    Axis none = {.size = 1};
    uint32_t moving = 0, last = 0;
    for (uint32_t d = 0; d < outer->rank; d++)
        if (steps[d] != 0) {
            moving++;
            last = d;
        }
    if (moving != 1)
        return none;
    Dim run = exact_quotient(ctx, outer->axes[last].size, steps[last]);
    Dim runs = run == 1 ? DIM_UNKNOWN : exact_quotient(ctx, axis->size, run);
    if (runs == DIM_UNKNOWN)
        return none;
    axis->size = run;
    return (Axis){runs, dim_mul(ctx, axis->from, run), dim_mul(ctx, axis->to, run)};
}

// The case that needs no proof: the same addresses, axis by axis.
static bool through_same_axes(const Mapping *inner, const Mapping *outer, Mapping *result) {
    if (inner->rank != outer->rank || inner->from != outer->from)
        return false;
    for (uint32_t d = 0; d < inner->rank; d++) {
        const Axis *a = &inner->axes[d], *b = &outer->axes[d];
        if (a->size != b->size || a->from != b->from)
            return false;
        result->axes[d] = (Axis){a->size, b->to, a->to};
    }
    result->rank = inner->rank;
    result->from = outer->to;
    return true;
}

static bool through_any_axes(const Bounds *bounds, const Mapping *inner, const Mapping *outer,
                             Mapping *result) {
    Context *ctx = bounds->ctx;
    Dim last[MAPPING_RANK], steps[MAPPING_RANK]; // `last` is the highest index along each axis
    if (!find_steps(bounds, dim_sub(ctx, inner->from, outer->from), outer, last))
        return false;
    result->from = dim_add(ctx, outer->to, steps_to(ctx, outer, last));
    result->rank = 0;
    for (uint32_t i = 0; i < inner->rank; i++)
        for (Axis axis = inner->axes[i], rest; axis.size != 1; axis = rest) {
            if (result->rank == MAPPING_RANK || !find_steps(bounds, axis.from, outer, steps))
                return false;
            rest = peel_runs(ctx, &axis, outer, steps);
            for (uint32_t d = 0; d < outer->rank; d++)
                if (steps[d] != 0)
                    last[d] = dim_add(ctx, last[d], axis_reach(ctx, axis.size, steps[d]));
            axis.from = steps_to(ctx, outer, steps);
            if (axis.from == DIM_UNKNOWN || axis.to == DIM_UNKNOWN)
                return false;
            result->axes[result->rank++] = axis;
        }
    for (uint32_t d = 0; d < outer->rank; d++)
        if (!bounds_lt(bounds, last[d], outer->axes[d].size))
            return false;
    return result->from != DIM_UNKNOWN;
}

bool mapping_through(const Bounds *bounds, const Mapping *inner, const Mapping *outer,
                     Mapping *result) {
    if (!through_same_axes(inner, outer, result) && !through_any_axes(bounds, inner, outer, result))
        return false;
    result->to = inner->to;
    mapping_tidy(bounds->ctx, result);
    return true;
}
