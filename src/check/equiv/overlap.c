// Whether two mappings meet, and where to cut one that lies across the edge of another.
#include "check/equiv/mapping.h"

#include "support/arith.h"

Footprint mapping_footprint(Context *ctx, const Mapping *map) {
    Footprint print = {.low = map->from, .high = dim_add(ctx, map->from, 1)};
    Dim run = 1; // of adjacent bytes
    int64_t period = 0;
    bool periodic = map->from >= 0;
    for (uint32_t d = map->rank; d-- > 0;) {
        const Axis *axis = &map->axes[d];
        Dim reach = dim_mul(ctx, dim_sub(ctx, axis->size, 1), axis->from);
        print.high = dim_add(ctx, print.high, reach);
        if (axis->from < 0)
            periodic = false;
        else if (axis->from == run && !period)
            run = dim_add(ctx, run, reach);
        else
            period = gcd(axis->from, period);
    }
    if (periodic && period && run > 0 && run <= period - map->from % period) {
        print.period = period;
        print.first = map->from % period;
        print.last = print.first + run;
    }
    return print;
}

// The lesser of two bounds, or the greater; unknown if neither can be proved so.
static Dim outer_bound(Context *ctx, Dim a, Dim b, bool greater) {
    if (dim_le(ctx, a, b))
        return greater ? b : a;
    if (dim_le(ctx, b, a))
        return greater ? a : b;
    return DIM_UNKNOWN;
}

Footprint footprint_union(Context *ctx, const Footprint *a, const Footprint *b) {
    return (Footprint){.low = outer_bound(ctx, a->low, b->low, false),
                       .high = outer_bound(ctx, a->high, b->high, true),
                       .period = a->period == b->period ? a->period : 0,
                       .first = min_i64(a->first, b->first),
                       .last = max_i64(a->last, b->last)};
}

bool footprint_apart(Context *ctx, const Footprint *a, const Footprint *b) {
    if (a->period && a->period == b->period && (a->last <= b->first || b->last <= a->first))
        return true;
    return dim_le(ctx, a->high, b->low) || dim_le(ctx, b->high, a->low);
}

static Layout byte_layout(Context *ctx, const Mapping *map, Dim *sizes, Dim *strides) {
    uint32_t rank = 0;
    for (uint32_t d = 0; d < map->rank; d++) {
        Axis axis = map->axes[d];
        if (rank && dim_same(strides[rank - 1], dim_mul(ctx, axis.size, axis.from)))
            axis.size = dim_mul(ctx, axis.size, sizes[--rank]);
        sizes[rank] = axis.size;
        strides[rank++] = axis.from;
    }
    return (Layout){rank, 1, sizes, strides, map->from};
}

bool mapping_apart(const Bounds *bounds, const Mapping *a, const Mapping *b) {
    Context *ctx = bounds->ctx;
    Dim dims[4][MAPPING_RANK];
    Layout first = byte_layout(ctx, a, dims[0], dims[1]);
    Layout second = byte_layout(ctx, b, dims[2], dims[3]);
    return bounds_disjoint(bounds, &first, &second);
}

// Indices `start` to `end` of one axis. The result is not tidy.
static void take(const Mapping *map, uint32_t d, int64_t start, int64_t end, Mapping *part) {
    mapping_copy(part, map);
    part->from += start * map->axes[d].from;
    part->to += start * map->axes[d].to;
    part->axes[d].size = end - start;
}

// Makes axis `d` start afresh at every multiple of `stride` from `origin`, by adding an axis. If it
// does not cross such places evenly, returns the index at which to cut it first; else 0.
static int64_t align_axis(Mapping *map, uint32_t d, int64_t origin, int64_t stride) {
    Axis *axis = &map->axes[d];
    if (axis->from == 0 || stride <= axis->from || stride % axis->from)
        return 0;
    int64_t run = stride / axis->from;
    int64_t start = ((map->from - origin) % stride + stride) % stride / axis->from;
    if (start + axis->size <= run)
        return 0;
    if (start)
        return run - start;
    if (axis->size % run)
        return axis->size - axis->size % run;
    if (map->rank < MAPPING_RANK) {
        map->axes[map->rank++] = (Axis){axis->size / run, stride, axis->to * run};
        axis->size = run;
    }
    return 0;
}

// How many indices at the start of axis `d`, or at its end, miss `other`. Never all of them.
static int64_t clear_margin(Context *ctx, const Mapping *map, uint32_t d, const Mapping *other,
                            bool at_end) {
    int64_t size = map->axes[d].size, clear = 0, met = size;
    while (met - clear > 1) {
        int64_t trial = clear ? clear + (met - clear) / 2 : 1;
        Mapping part;
        take(map, d, at_end ? size - trial : 0, at_end ? size : trial, &part);
        mapping_tidy(ctx, &part);
        if (mapping_apart(&(Bounds){ctx}, &part, other))
            clear = trial;
        else
            met = trial;
    }
    return clear;
}

static int64_t choose_cut(Context *ctx, Mapping *map, const Mapping *other, uint32_t *axis) {
    for (uint32_t o = 0; o < other->rank; o++)
        for (*axis = 0; *axis < map->rank; ++*axis) {
            int64_t cut = align_axis(map, *axis, other->from, other->axes[o].from);
            if (cut)
                return cut;
        }
    for (*axis = 0; *axis < map->rank; ++*axis) {
        int64_t margin = clear_margin(ctx, map, *axis, other, false);
        if (margin)
            return margin;
        margin = clear_margin(ctx, map, *axis, other, true);
        if (margin)
            return map->axes[*axis].size - margin;
    }
    *axis = 0;
    for (uint32_t d = 1; d < map->rank; d++)
        if (map->axes[d].from > map->axes[*axis].from)
            *axis = d;
    return map->axes[*axis].size / 2;
}

void mapping_split(Context *ctx, const Mapping *map, const Mapping *other, Mapping halves[2]) {
    Mapping aligned;
    mapping_copy(&aligned, map);
    uint32_t axis = 0;
    int64_t cut = choose_cut(ctx, &aligned, other, &axis);
    take(&aligned, axis, 0, cut, &halves[0]);
    take(&aligned, axis, cut, aligned.axes[axis].size, &halves[1]);
    mapping_tidy(ctx, &halves[0]);
    mapping_tidy(ctx, &halves[1]);
}
