// The storage analysis: which nodes share memory, where each lies in it, and who writes it.
//
// It describes the graph as written and ignores marks. For the effect of marks, analyse
// graph_lower(g). Time and memory are linear in the graph.
#pragma once

#include "shape/layout.h"

typedef uint32_t StorageId;
#define NO_STORAGE UINT32_MAX

typedef enum StorageKind {
    STORAGE_INPUT,    // the caller's
    STORAGE_CONSTANT, // an attr's
    STORAGE_FRESH,    // the graph allocates it
} StorageKind;

typedef struct Storage {
    StorageKind kind;
    NodeId owner;     // its first tensor: for a multi-output op's result, the getitem
    NodeId allocator; // the node that makes it: for such a result, the op
    Dim bytes;        // the owner's span; DIM_UNKNOWN if that has no type
    NodeId last_use;  // the last node with an operand in it; the owner if there is none
    NodeId first_write, last_write; // of its group, by node_writes; NO_NODE if there is none
    bool returned;                  // an output lies in it
    // An op that we cannot see through took or made it, so it may share memory with other storages
    // that have this flag. Never write it in place, and never rely on its being distinct.
    bool uncertain;
    bool reshaped; // an op changes the sizes, strides or storage of a tensor in its group
    // Storages that an op is able to return for each other have one group: a write to one may
    // reach all. It is itself, or one of them that the graph does not allocate if there is one.
    StorageId group;
} Storage;

typedef struct StorageMap {
    const Graph *graph;
    // By node. Scalars and tuples of fresh results have NO_STORAGE; a tuple of views (split) has
    // its base's. A node of unknown type is taken for a tensor unless it looks like something else.
    StorageId *of;
    // By node. Offsets are from the start of the storage. An input whose offset is not recorded is
    // placed at 0.
    Layout *layout;
    // By node: it may read its memory conjugated or negated, so that its layout does not tell its
    // values.
    bool *flipped;
    Storage *storages;
    uint32_t count;
    bool may_join; // some of the storages may be in one group
} StorageMap;

StorageMap storage_analyse(Arena *arena, const Graph *g);
// Its first step, which leaves each storage in a group of its own.
StorageMap storage_place(Arena *arena, const Graph *g);
// For a reshape that has no provable view: whether it is sure to copy.
bool storage_reshape_copies(const StorageMap *map, NodeId id);

// Whether two nodes may have an element in common.
bool storage_may_overlap(const StorageMap *map, NodeId a, NodeId b);
// Whether two nodes read the same bytes as the same values.
bool storage_read_alike(const StorageMap *map, NodeId a, NodeId b);
// The group of a node's storage, or NO_STORAGE.
static inline StorageId storage_group(const StorageMap *map, NodeId id) {
    return map->of[id] == NO_STORAGE ? NO_STORAGE : map->storages[map->of[id]].group;
}

// The bytes of a storage at the current hints.
int64_t storage_bytes(const StorageMap *map, StorageId id);
