// Strided correspondences between bytes. A mapping pairs the addresses `from + sum(i * axis.from)`
// with `to + sum(i * axis.to)`, for each i below its axis's size. It describes both a read (from a
// storage, to positions in the tensor that is read) and a write (from a storage, to where the
// written bytes came from). Every claim holds for all values of the symbols.
#pragma once

#include "shape/bounds.h"
#include "shape/layout.h"

enum { MAPPING_RANK = 18 };

typedef struct Axis {
    Dim size, from, to;
} Axis;

typedef struct Mapping {
    uint32_t rank;
    Dim from, to;
    Axis axes[MAPPING_RANK]; // a saved mapping has only `rank` of them: use mapping_copy
} Mapping;

void mapping_copy(Mapping *to, const Mapping *from);
const Mapping *mapping_save(Arena *arena, const Mapping *map);
// Pairs two layouts of equal sizes and width, element by element. The result is tidy.
void mapping_of_layouts(Context *ctx, const Layout *from, const Layout *to, Mapping *map);
// Drops axes of size 1, puts the widest `from` stride first and merges the axes that allow it.
// The functions below take and give tidy mappings.
void mapping_tidy(Context *ctx, Mapping *map);
// The mapping of the same `from` addresses to themselves.
void mapping_identity(const Mapping *map, Mapping *identity);
uint64_t mapping_axes_hash(const Mapping *map);
bool mapping_is_static(const Mapping *map);
// Each `from` stride steps over all the axes after it, so no address occurs twice.
bool mapping_is_nested(const Bounds *bounds, const Mapping *map);

// Sends the `from` side of `inner` through `outer`, whose `from` addresses must be distinct. False
// unless all of them lie in `outer` and the result is strided.
bool mapping_through(const Bounds *bounds, const Mapping *inner, const Mapping *outer,
                     Mapping *result);

// Bounds on `from` addresses: they lie in [low, high), and modulo `period` in [first, last).
typedef struct Footprint {
    Dim low, high;
    int64_t period, first, last; // period is 0 if that says nothing
} Footprint;

Footprint mapping_footprint(Context *ctx, const Mapping *map);
Footprint footprint_union(Context *ctx, const Footprint *a, const Footprint *b);
bool footprint_apart(Context *ctx, const Footprint *a, const Footprint *b);
bool mapping_apart(const Bounds *bounds, const Mapping *a, const Mapping *b);

// Cuts a static mapping of more than one byte in two, along an edge of `other` if it finds one.
void mapping_split(Context *ctx, const Mapping *map, const Mapping *other, Mapping halves[2]);
