// Where writing in place pays: only where a copy goes.
#pragma once

#include "analysis/reuse/buffers.h"

typedef struct Profit {
    Buffers *b;
    bool for_inductor;
    NodeId *sink;  // by storage: the scatter or copy that its contents end up in, or NO_NODE
    uint8_t *uses; // by storage: what happens to it, for Inductor's sake
} Profit;

// Whether the op itself copies an operand before writing it, as index_put does and add does not.
bool site_copies(const Node *node, const WriteSite *site);
// Whether the program made this write in place, and only tracing gave it a copy.
bool site_was_in_place(const Node *node, const WriteSite *site);
// Whether the graph has anything for `reinplace` to decide. It does not analyse the graph.
bool graph_has_copies(const Graph *g);

Profit profit_begin(Buffers *b);
// Whether a storage's contents go into a copy_, perhaps by way of more writes.
bool profit_is_written_back(const Profit *w, StorageId storage);
// Whether the site's `index`th write should be in place if it can be.
bool profit_possible(const Profit *w, NodeId id, uint32_t index);
// Once that write has been found to fit: whether its result then lies as its sink wants it.
bool profit_confirmed(const Profit *w, NodeId id, uint32_t index);
