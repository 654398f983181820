// A graph is an array of nodes in the order they run: inputs first, one output node last. A NodeId
// is a position in it, so every operand is smaller than its user.
//
// A finished graph does not change. A pass builds a new one (see ir/rewrite.h), which is cheap
// because nodes share their interned calls and types. Names identify nodes from pass to pass.
#pragma once

#include "ir/op.h"

typedef struct Module Module;
typedef struct Graph Graph;
typedef struct Kernel Kernel;

// Where the user's program made a node. Interned.
typedef struct Source {
    Str file, function, code; // each may be NULL
    uint32_t line;
    bool backward; // the node differentiates that line
    Str extra;
    uint32_t index; // dense; set by source_intern
} Source;

const Source *source_intern(Context *ctx, const Source *source);
// "model.py:12: y = x @ w", or "" for NULL.
const char *source_brief(Arena *arena, const Source *source);

// A call's arguments, with VALUE_OPERAND in place of each node. Slots count up from 0 in order of
// appearance. Interned, so two nodes have the same constants exactly when their calls are ==.
typedef struct Call {
    Value args;     // a list
    Value kwargs;   // a dict with string keys
    uint32_t index; // dense
    uint32_t n_operands;
} Call;

typedef enum Role {
    ROLE_PRIMAL, // any input of a graph that is not a backward; also every other node
    ROLE_TANGENT,
    ROLE_SAVED,          // a backward's input that comes from its forward
    ROLE_FORWARD_SEED,   // fwd_seed, fwd_base_offset, fwd_rng_state
    ROLE_BACKWARD_SEED,  // bwd_seed, bwd_base_offset, bwd_rng_state
    ROLE_BACKWARD_STATE, // compiled autograd's BackwardState
} Role;

Role role_from_name(const char *name); // PyTorch's rule, by substrings; never ROLE_SAVED

// PyTorch's partitioner_tag.
typedef enum Tag {
    TAG_NONE,
    TAG_FORWARD,
    TAG_BACKWARD,
    TAG_MUST_BE_FORWARD,
    TAG_MUST_BE_BACKWARD,
} Tag;

// PyTorch's CheckpointPolicy.
typedef enum Policy {
    POLICY_NONE,
    POLICY_MUST_SAVE,
    POLICY_PREFER_SAVE,
    POLICY_MUST_RECOMPUTE,
    POLICY_PREFER_RECOMPUTE,
    POLICY_MUST_CPU_OFFLOAD,
    POLICY_PREFER_CPU_OFFLOAD,
} Policy;

static inline bool policy_must_save(Policy policy) {
    return policy == POLICY_MUST_SAVE || policy == POLICY_MUST_CPU_OFFLOAD;
}

typedef enum NodeFlag {
    NODE_STATIC = 1 << 0,        // an input that is a parameter or buffer
    NODE_TOKEN = 1 << 1,         // an input that is an effect token
    NODE_DONATED = 1 << 2,       // an input that nobody reads after this graph has run
    NODE_BACKWARD_HOOK = 1 << 3, // has_backward_hook
    NODE_UNCHECKED = 1 << 4,     // saved_tensor_with_no_vc_check
    NODE_WAS_IN_PLACE = 1 << 5,  // the program wrote this op's first operand: add_, traced as add
    NODE_INFERRED = 1 << 6,      // its type, or part of it, was inferred rather than read
    NODE_OVERWRITTEN = 1 << 7, // an input that the caller overwrites once the forward has returned
} NodeFlag;

// What `reinplace` decided for an operand that a functional op would clone and then write.
typedef enum Mark {
    MARK_NONE,
    MARK_IN_PLACE, // the result lives in this operand's storage
    MARK_FRESH,    // the operand holds nothing yet: allocate, do not copy
} Mark;

// What few nodes have. Copies of a node share it, so copy it to change it.
typedef struct NodeDetail {
    Str target;            // an attr's name; an input's name in the program, if known
    const Graph *subgraph; // the graph that an attr names
    Str data;              // a constant attr's elements in row-major order, as base64
    Str digest;            // of those elements, for a constant that is too large to hold them
    const Kernel *kernel;  // what a Triton wrapper launches; NULL in a text dump
    uint32_t storage;      // inputs and attrs with the same nonzero number share a storage
    int64_t region;        // the checkpoint region plus 1; 0 outside any
    uint32_t n_binds;
    const Str *binds; // data-dependent symbols that this node defines
    Str origin;       // for a second copy or helper made by a pass: the node it stands for
    Str extra;        // JSON members that this version does not know
} NodeDetail;

typedef struct Node {
    Str name;
    const Op *op;
    const Type *type;
    const Call *call;
    const NodeId *inputs;     // by slot; a node that is used twice is there twice
    const uint8_t *marks;     // a Mark by slot, or NULL for none
    const Source *source;     // may be NULL
    Str module;               // the nn.Module's path, "layers.0.mlp"; may be NULL
    const NodeDetail *detail; // never NULL in a graph
    uint32_t n_inputs;
    uint32_t line, column;            // in the input file
    uint8_t role, tag, policy, flags; // Role, Tag, Policy, NodeFlag bits
} Node;

typedef enum GraphKind {
    GRAPH_PLAIN, // inference, a subgraph, or not known
    GRAPH_JOINT,
    GRAPH_FORWARD,
    GRAPH_BACKWARD,
} GraphKind;

struct Graph {
    Context *ctx;
    Module *module;
    Arena *arena; // owns the nodes
    GraphKind kind;
    Str name; // of its class; a subgraph's is unique in the module
    Node *nodes;
    uint32_t count, capacity;
    uint32_t n_inputs; // nodes 0 to n_inputs - 1
    // A joint's outputs from this one on belong to the backward; a forward's are its saved values.
    uint32_t num_fwd_outputs;
    bool single_output;             // it returns its one output bare, not in a tuple
    uint8_t behaviour;              // of a subgraph: a cache for effects.c, like the next
    const bool *written;            // by input
    struct PartStarts *part_starts; // a cache for shape/view.c
    Str extra;
};

const char *graph_kind_name(GraphKind kind);

void graph_free(Graph *g);                    // only for a graph that nothing refers to; optional
void graph_reserve(Graph *g, uint32_t count); // saves moving the nodes as they grow

// Appends `*node` calling `args` (a list) and `kwargs` (a dict), in which operands are VALUE_NODE.
// Its call, inputs and marks are ignored. A NULL name, type or detail gets a default. The values
// are copied, so they may be on the stack. Node pointers into `g` do not survive this.
NodeId graph_add(Graph *g, const Node *node, Value args, Value kwargs);
// Appends `*node` with its own call and these operands, by slot. Its marks are dropped.
NodeId graph_add_like(Graph *g, const Node *node, const NodeId *inputs);
// The same without copying `inputs`, which must lie in g->arena.
NodeId graph_append(Graph *g, const Node *node, const NodeId *inputs);
// Appends the output node, whose arguments are the items of `outputs`.
void graph_finish(Graph *g, Value outputs);
void graph_set_mark(Graph *g, NodeId id, uint32_t slot, Mark mark); // while building
NodeDetail *graph_edit_detail(Graph *g, NodeId id);                 // while building

static inline const Node *graph_output(const Graph *g) {
    return &g->nodes[g->count - 1];
}

static inline uint32_t graph_n_outputs(const Graph *g) {
    return graph_output(g)->call->args.count;
}

// The node that a stored argument refers to; NO_NODE for NULL or a constant.
static inline NodeId node_operand(const Node *node, const Value *v) {
    return v && v->kind == VALUE_OPERAND ? node->inputs[v->slot] : NO_NODE;
}

// The node at positional argument `index`, or NO_NODE.
static inline NodeId node_operand_at(const Node *node, uint32_t index) {
    return node_operand(node, value_at(&node->call->args, index));
}

// NO_NODE for an output that is None or a constant.
static inline NodeId graph_output_node(const Graph *g, uint32_t index) {
    return node_operand_at(graph_output(g), index);
}

static inline Mark node_mark(const Node *node, uint32_t slot) {
    return node->marks ? (Mark)node->marks[slot] : MARK_NONE;
}

// The argument of that name: by keyword, by its position in the schema, or its default. Else NULL.
const Value *node_arg(const Node *node, const char *name);
// The same for the schema's parameter `index`; without a schema, positional argument `index`.
const Value *node_param(const Node *node, uint32_t index);
// An integer argument as a Dim: a constant, or the value of a SymInt operand. Else DIM_UNKNOWN.
Dim node_dim(const Graph *g, const Node *node, const Value *v);
// A deep copy of part of a stored call, with VALUE_NODE for operands, ready for graph_add. Each
// operand goes through `map` unless that is NULL.
Value node_call_expand(Arena *arena, const Node *node, const Value *v, const NodeId *map);

bool graph_has_marks(const Graph *g);
NodeId graph_find(const Graph *g, const char *name); // linear; NO_NODE if absent
Map graph_names(Arena *arena, const Graph *g);       // MAP_KEY(name) to NodeId
NodeId *node_table(Arena *arena, uint32_t count);    // filled with NO_NODE

// For qsort.
static inline int compare_node_ids(const void *a, const void *b) {
    NodeId x = *(const NodeId *)a, y = *(const NodeId *)b;
    return (x > y) - (x < y);
}

// The users of node n are list[start[n]] to list[start[n + 1] - 1], ascending, each once.
typedef struct Users {
    const uint32_t *start;
    const NodeId *list;
} Users;

Users graph_users(Arena *arena, const Graph *g);

Place node_place(const Graph *g, NodeId id);
__attribute__((format(printf, 5, 6))) void node_diag(const Graph *g, NodeId id, Severity severity,
                                                     const char *code, const char *format, ...);
