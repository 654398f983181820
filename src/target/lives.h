// When each storage of one graph is alive, under each memory model.
#pragma once

#include "analysis/storage.h"

// By storage. An input's `first` means nothing; its `last` is when the graph lets go of it.
typedef struct Life {
    NodeId first, last; // alive while both run
    bool exists;        // false if it never reaches memory
} Life;

Life *eager_lives(Arena *arena, const StorageMap *map);
Life *inductor_lives(Arena *arena, const StorageMap *map);
