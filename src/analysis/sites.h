// The nodes that clone an operand and write the clone, and where each clone comes out.
#pragma once

#include "ir/effects.h"

#define NO_SLOT UINT32_MAX

typedef enum SiteKind {
    SITE_TWIN,    // an op with an in-place twin: index_put, add, all_reduce, foreach ops
    SITE_SCATTER, // slice_, select_, diagonal_ and as_strided_scatter
    SITE_COPY,    // aten.copy
    SITE_KERNEL,  // a Triton wrapper
    SITE_CUSTOM,  // auto_functionalized, v1 or v2
} SiteKind;

typedef struct WriteSite {
    SiteKind kind;
    Writes writes;
    NodeId *results; // by write: the node that is its clone, or NO_NODE if nothing takes it
    bool opaque;     // its tuple of results is used as a whole, so it has to stay as it is
} WriteSite;

typedef struct WriteSites {
    WriteSite **of; // by node; NULL if it has no functional write
    // By node. For a getitem that takes a site's clone, or a list of clones: the site's node, and
    // the argument that was cloned. Else NO_NODE and NULL.
    NodeId *parent;
    const Value **cloned;
} WriteSites;

WriteSites sites_find(Arena *arena, const Graph *g);

// Whether the clone is of the operand's whole storage, at the operand's strides and offset.
static inline bool site_keeps_storage(const WriteSite *site) {
    return site->kind != SITE_TWIN;
}

// The in-place twin of the op that the node calls, or NULL.
const Op *node_twin(Context *ctx, const Node *node);

// What a scatter, `copy` or `copy_` writes into its first operand; else NO_NODE.
NodeId node_copy_source(const Node *node);
