// When each storage of one graph is alive, under each memory model.
#pragma once

#include "analysis/storage.h"

// By storage. An input's `first` means nothing; its `last` is when the graph lets go of it.
typedef struct Lifetime {
    NodeId first, last; // alive while both run
    bool exists;        // false if it never reaches memory
} Lifetime;

Lifetime *eager_lifetimes(Arena *arena, const StorageMap *map);
Lifetime *inductor_lifetimes(Arena *arena, const StorageMap *map);
