// The second half of storage_analyse: which storages may be one and the same memory.
#pragma once

#include "analysis/storage.h"

// The analyses of subgraphs, each made once however many nodes call it.
typedef struct Bodies {
    Arena *arena;
    Map index; // by graph
    VEC(StorageMap) maps;
} Bodies;

// Joins the groups of results with those of the operands that they may lie in, and gives each
// storage the writes of its whole group.
void storage_join_groups(Bodies *bodies, StorageMap *map);
// For a reshape that has no provable view: whether it is sure to copy.
bool storage_reshape_copies(const StorageMap *map, NodeId id);
// storage_analyse, within an analysis that has these bodies.
StorageMap storage_analyse_with(Arena *arena, Bodies *bodies, const Graph *g);
