// Hashes of what a node is, leaving out the names that a diff and a cache key ignore.
#pragma once

#include "ir/module.h"

typedef struct Labeller {
    Arena *arena;
    const Context *ctx;
    bool by_kernel_table; // else kernels go by their index
    bool by_devices;
    Map symbols; // numbered as they are met
    Map dims;    // to indices in `dim_hashes`
    VEC(uint64_t) dim_hashes;
} Labeller;

// The accelerator that its tensors are on, or else "cpu", without an index. NULL if it does not
// say.
Str main_device(const Graph *g);

// Call these in the order of the nodes, so that two graphs number their symbols alike.
uint64_t label_dim(Labeller *l, Dim d);             // the same in every process
uint64_t label_call(Labeller *l, const Node *node); // the op and its constants
// Its dtype and sizes; its strides; its device. Each is 0 if it is not known.
enum { TYPE_LABELS = 3 };
void label_type(Labeller *l, const Type *type, uint64_t labels[TYPE_LABELS]);
// Numbers the keys from 0, in the order that they come up.
uint32_t number_in_order(Arena *arena, Map *seen, uint64_t key);
