// What the users of a storage rely on besides its values, and so how far it may be moved.
#pragma once

#include "analysis/sites.h"
#include "analysis/storage.h"

typedef enum NeedKind {
    NEED_ORDER,     // which dimensions are the inner ones: a result's strides follow from that
    NEED_STRIDES,   // its exact strides
    NEED_ALIGNMENT, // its address modulo 16 bytes, as a compiled kernel does
    NEED_ADDRESS,   // its offset and what lies around it, as as_strided does
    NEED_KINDS,
} NeedKind;

typedef struct Needs {
    NodeId by[NEED_KINDS]; // a node that has the need, or NO_NODE
} Needs;

// By storage.
const Needs *storage_needs(Arena *arena, const StorageMap *map, const WriteSites *sites);

// The storage of a site's `index`th clone; NO_STORAGE if nothing takes it.
static inline StorageId site_storage(const StorageMap *map, const WriteSite *site, uint32_t index) {
    return site->results[index] == NO_NODE ? NO_STORAGE : map->of[site->results[index]];
}
