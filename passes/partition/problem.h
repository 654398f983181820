// What a partition may choose from: for each node of a joint graph, whether the backward may run it
// again, whether the forward may save it, and what saving it holds in memory.
#pragma once

#include "analysis/sides.h"
#include "ir/module.h"

// Why the backward does not run a node, from the weakest reason to the strongest. A node has the
// strongest that applies. The default plan respects them all.
typedef enum Ban {
    BAN_NONE,
    // Recomputing is safe, but takes time. A memory limit may ignore these.
    BAN_FAR_USER,     // it lies past an unfusible op from its operand's other users
    BAN_LONG_CHAIN,   // it ends a long chain of fusible ops
    BAN_MATERIALIZED, // `ban_by` needs it in memory anyway
    BAN_REDUCTION,    // it is much smaller than its operands
    BAN_UNFUSED,      // it needs a kernel of its own: mm, convolution, attention, inductor_random
    // Only the user lifts these, with a checkpoint policy or an option.
    BAN_OPAQUE,         // a Triton kernel, custom op or subgraph: pure, but of unknown cost
    BAN_DATA_DEPENDENT, // its size or value is read from the device
    BAN_RANDOM,         // a draw; if a plan does run it again, it is replayed from a saved state
    BAN_COLLECTIVE,
    // Nothing lifts these.
    BAN_OPTION,      // --save
    BAN_POLICY,      // MUST_SAVE
    BAN_BOUNDARY,    // it leaves a checkpoint region for a later one, or for a backward hook
    BAN_RANKS,       // the repeat of collective `ban_by` would have to move to an earlier block
    BAN_RETURNED,    // both halves return its memory
    BAN_OVERWRITTEN, // `ban_by` overwrites memory that it reads
    BAN_WRITTEN,     // `ban_by` writes its result
    BAN_PINNED,      // must_be_in_forward
    BAN_GENERATOR,   // a draw that cannot be replayed, or that makes the seeds of others
    BAN_EFFECT,
    BAN_INPUT,
} Ban;

#define BAN_LAST_FOR_SPEED BAN_UNFUSED
#define BAN_LAST_LIFTABLE BAN_COLLECTIVE

// What a node's value is. Only the last three can be saved by a cut.
typedef enum Form {
    FORM_NOTHING, // no value; or one that the backward gets by itself, such as an attr
    FORM_TUPLE,   // save its getitems
    FORM_VIEW,    // save `base`: a view is free to recompute, and pins all of its storage
    FORM_TENSOR,  // also a value of unknown type
    FORM_SCALAR,  // symbolic
    FORM_OBJECT,  // opaque
} Form;

// Who demands that the backward recompute a node rather than be given it.
typedef enum Demand {
    DEMAND_NONE,
    DEMAND_REGATHER, // it is part of a collective that is repeated
    DEMAND_PREFER,   // PREFER_RECOMPUTE
    DEMAND_GROUP,    // --recompute names its op or module
    DEMAND_POLICY,   // MUST_RECOMPUTE
    DEMAND_OPTION,   // --recompute names it
} Demand;

// Whether it is an error if the demand cannot be met.
static inline bool demand_is_firm(Demand demand) {
    return demand >= DEMAND_POLICY;
}

typedef struct Choice {
    uint8_t side, ban, form, demand; // Side, Ban, Form, Demand. A demanded node has no ban
    bool wanted;                     // the backward depends on it; true of every backward node
    // The backward uses it directly: it is an operand of a backward node, or a backward output.
    bool needed;
    bool unsized;      // a tensor whose size the input does not give
    NodeId ban_by;     // the node that the ban is about, or NO_NODE
    NodeId base;       // for a view, the nearest tensor it views that is none; else the node itself
    StorageId storage; // what saving it pins, or NO_STORAGE
    int64_t bytes;     // of that storage at the hints; 0 for an input's or a constant's
} Choice;

// A collective of the forward that every plan runs again in the backward.
typedef struct Repeat {
    NodeId collective;
    NodeId before; // it precedes the backward's own collectives from this node on, and no others
} Repeat;

// Unclaimed nodes have no ban but BAN_OPTION, BAN_OVERWRITTEN or BAN_WRITTEN. The forward runs one
// only if it is saved, or a saved value depends on it.
typedef struct Problem {
    const Graph *joint; // without dead code, and with every output valid
    Sides sides;
    Users users;
    Choice *of;          // by node
    uint32_t n_unsized;  // wanted tensors outside the backward whose size is not known
    VEC(Repeat) repeats; // in the order they run
} Problem;

static inline bool choice_can_save(const Choice *c) {
    return c->side != SIDE_BACKWARD && c->form >= FORM_TENSOR && c->demand == DEMAND_NONE;
}

// Raises the node's ban, unless it has a stronger one.
static inline void ban_node(Problem *problem, NodeId id, Ban ban, NodeId by) {
    if (ban > problem->of[id].ban) {
        problem->of[id].ban = ban;
        problem->of[id].ban_by = by;
    }
}

static inline bool policy_recomputes(const Node *node) {
    return node->policy == POLICY_MUST_RECOMPUTE || node->policy == POLICY_PREFER_RECOMPUTE;
}

// Whether the options ask for a memory limit; and for that or a frontier.
bool has_limit(const Options *options);
bool limits_given(const Options *options);

// By node: whether it is in the backward, or the backward depends on it.
bool *nodes_wanted(Arena *arena, const Sides *sides);
// By node: whether the backward would run or be given it if nothing unbanned were saved.
bool *nodes_in_reach(Arena *arena, const Problem *problem, Ban ignored);

// Why a banned node is not recomputed, as a clause: "it needs a kernel of its own".
const char *ban_reason(Arena *arena, const Problem *problem, NodeId id);
