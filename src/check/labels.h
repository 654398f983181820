// Hashes of what a node is, leaving out the names that a diff ignores.
#pragma once

#include "ir/module.h"

typedef struct Labeller {
    Arena *arena;
    const Context *ctx;
    bool by_kernel_table; // else kernels go by their index
    bool by_bodies;       // subgraphs count; false if one dump leaves them out
    bool by_devices;
    Map symbols;   // numbered as they are met
    Map subgraphs; // to indices in `subgraph_labels`
    VEC(uint64_t) subgraph_labels;
} Labeller;

// The accelerator that its tensors are on, or else "cpu", without an index. NULL if it does not
// say.
Str main_device(const Graph *g);

// Call these in the order of the nodes, so that two graphs number their symbols alike.
uint64_t label_call(Labeller *l, const Node *node); // the op and its constants
// Its dtype and sizes; its strides; its device. Each is 0 if it is not known.
enum { TYPE_LABELS = 3 };
void label_type(Labeller *l, const Type *type, uint64_t labels[TYPE_LABELS]);
