// Decides which storages may share memory. `reinplace` and `remove-clones` both ask one question:
// may this node's result reuse the memory of that operand, its destination or `dest`?
//
// A buffer is a set of merged storages, named by the first of them, its root. The caller walks the
// graph in the order it will run, asks buffers_fit, and calls buffers_done on each node. After each
// step the graph is right with the merges so far and no others, so a later refusal undoes nothing.
#pragma once

#include "analysis/needs.h"
#include "analysis/sides.h"
#include "shape/bounds.h"

#define NO_ACCESS UINT32_MAX

// One question looks at this many later reads at most, which keeps the passes linear.
enum { ACCESS_BUDGET = 512 };

typedef struct Access {
    NodeId by;     // the node that reads or writes
    NodeId until;  // the same, but for a collective: its wait
    NodeId tensor; // what it accesses
    uint32_t slot; // NO_SLOT for the caller, who sees an input once the graph has run
    uint32_t next;
    bool whole; // it reaches all of the tensor's storage
} Access;

typedef struct AccessList {
    uint32_t first, last;
} AccessList;

// Visits a list's accesses that are still to come, and unlinks the others.
typedef struct AccessCursor {
    AccessList *list;
    uint32_t previous;
} AccessCursor;

static inline AccessCursor cursor_begin(AccessList *list) {
    return (AccessCursor){list, NO_ACCESS};
}

// By storage. In one that is its own root, all but `members` speak of the whole buffer.
typedef struct SharedBuffer {
    StorageId root;
    NodeId members;           // its first tensor; see next_member
    AccessList reads, writes; // those still to come; `writes` are the graph's mutating ops
    NodeId last_access;
    NodeId returned;   // an output that lies in it, or NO_NODE
    bool opaque;       // some node does to it what we cannot follow
    bool padded;       // it is a clone of more storage than its own tensor covers
    bool from_caller;  // it is a clone of the caller's storage, which may hold more than any input
    bool offset_moved; // it inherits its offset from a storage that has moved
    bool donated;      // all of its inputs are
    bool overwritten;  // a donated input that has been overwritten
} SharedBuffer;

typedef struct Buffers {
    Arena *arena;
    Context *ctx;
    const Graph *g;
    StorageMap map;
    const Sides *sides; // of a joint; else NULL
    Bounds bounds;
    WriteSites sites;
    const Needs *needs;
    SharedBuffer *of;
    VEC(Access) accesses;
    Layout *place;   // by node: where it lies in its buffer
    Layout **target; // by scatter: the part that it replaces, before any move; filled on demand
    NodeId *next_member;
    bool *done;
} Buffers;

Buffers buffers_begin(Arena *arena, const Graph *g);
// Call once for each node, after deciding about it.
void buffers_done(Buffers *b, NodeId id);

const Access *cursor_next(Buffers *b, AccessCursor *c); // NULL at the end

static inline SharedBuffer *buffer_of(const Buffers *b, NodeId tensor) {
    return &b->of[b->of[b->map.of[tensor]].root];
}

// A tensor that the graph has just allocated has no two elements at one address, strides or not.
bool buffers_is_fresh_owner(const Buffers *b, NodeId tensor);
// Whether a view as a dtype of another width may take the storage, which even the stride of a
// dimension of size 1 can forbid.
static inline bool buffers_minds_unit_strides(const Buffers *b, StorageId storage) {
    return b->needs[storage].by[NEED_ADDRESS] != NO_NODE;
}

// Where the part that a scatter replaces lies, if its base lies at `base`.
Layout buffers_target(Buffers *b, NodeId scatter, const Layout *base);
// Whether two tensors are the same elements of one buffer, in the same order.
bool buffers_same_place(const Buffers *b, NodeId tensor, NodeId other, const Layout *other_place);
Layout layout_shifted(Context *ctx, const Layout *layout, Dim by);

// How the asking node's other operands bear on the question.
typedef enum SlotUse {
    SLOT_READ,     // it reads the operand while it writes
    SLOT_IGNORED,  // it has a copy by then, or has read the operand first
    SLOT_IN_PLACE, // it writes that operand too
} SlotUse;

// A proposal that a node's result reuse the memory of one of its operands.
typedef struct Reuse {
    NodeId node;          // the write or copy
    uint32_t slot;        // of the destination
    NodeId result;        // NO_NODE if nothing takes it
    const Layout *writes; // what the node would write, as places in the dest's buffer
    uint32_t n_writes;
    const uint8_t *slots; // a SlotUse by slot; NULL if all are ignored
    bool elementwise;     // it may read the very tensor that it writes
    bool may_restride;    // the result may take other strides than it has
    bool may_use_donated;
} Reuse;

static inline NodeId dest_of(const Buffers *b, const Reuse *t) {
    return b->g->nodes[t->node].inputs[t->slot];
}

typedef enum RefusalKind {
    FITS,
    REFUSE_UNKNOWN,      // layout or type
    REFUSE_OPAQUE,       // other: the tensor
    REFUSE_SELF_OVERLAP, // other: the dest
    REFUSE_LAYOUT,       // other: the dest
    REFUSE_STRIDES,      // other: the node that needs them
    REFUSE_ADDRESS,
    REFUSE_ALIGNMENT,
    REFUSE_RETURNED_INPUT, // other: the input
    REFUSE_RETURNED_TWICE, // other: the output that is there
    REFUSE_RETURNED_PART,  // other: the buffer's owner
    REFUSE_LATER_WRITE,    // other: the write
    REFUSE_READER,         // other: the reader
    REFUSE_OWN_OPERAND,    // other: the operand
    REFUSE_CALLER,         // other: the input
    REFUSE_DONATED,
    REFUSE_OUTPUT, // other: the output
    REFUSE_BUSY,
} RefusalKind;

typedef struct Refusal {
    RefusalKind kind;
    NodeId other;
    NodeId subject; // the tensor that a reader reads
    U32Vec readers; // for REFUSE_READER: all of them. Nothing else is in the way
} Refusal;

// If it fits, the result's tensors get their new places, and the caller must then call one of the
// two below before asking about that result or buffer on behalf of another node.
Refusal buffers_fit(Buffers *b, const Reuse *t);
void buffers_merge(Buffers *b, const Reuse *t);
void buffers_undo(Buffers *b, const Reuse *t);

// The later accesses that stand in the way of the reuse.
Refusal hazards_find(Buffers *b, const Reuse *t);
// Whether a mutating op that has not run yet may write the tensor's buffer before node `before`.
bool hazards_write_before(Buffers *b, NodeId tensor, NodeId before);

// Leaves the remark that a copy of `bytes` stays at node `id`.
void refusal_remark(const Graph *g, NodeId id, int64_t bytes, const Refusal *refusal);
// Whether a graph's copies are being decided for Inductor to compile.
bool for_inductor(const Graph *g);
