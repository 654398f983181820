// What the files of `check-invalid` and `repair-invalid` share. Every graph here is a joint.
#pragma once

#include "analysis/sides.h"
#include "passes/pass.h"
#include "triton/launch.h"

// How a node relates to an earlier value of the same tensor.
typedef enum Derivation {
    NOT_DERIVED,
    DERIVED_BY_VIEW,     // it is a view of `from`
    DERIVED_BY_WRITE,    // it is `from` after a write, in functional form
    DERIVED_BY_MUTATION, // it is `from`, really overwritten
} Derivation;

// A value's way back through the backward's writes, and through the views between them.
typedef struct History {
    Derivation step;
    NodeId from;
    NodeId root;     // where the way ends, before the backward; NO_NODE if it does not get there
    NodeId writer;   // the first write on it, or NO_NODE
    Str argument;    // the writer's parameter; may be NULL
    NodeId assumed;  // a node on it that is only assumed to be a write, or NO_NODE
    NodeId mutation; // the first that really overwrites, or NO_NODE
} History;

// A backward node's shortest path to the reason that it is one.
typedef struct BackwardPath {
    NodeId end;     // a tangent or a pinned node
    NodeId forward; // the node nearest the end that is tagged as the forward's, or NO_NODE
    uint32_t length;
} BackwardPath;

typedef enum Cause {
    CAUSE_WRITE,   // the backward writes a tensor that the forward returned
    CAUSE_TAG,     // a tag contradicts the data flow
    CAUSE_COUNT,   // a gradient is counted among the forward's outputs, or the reverse
    CAUSE_TANGENT, // a tangent is returned directly
    CAUSE_TOKEN,   // an effect token is on the wrong side
    CAUSE_FLOW,    // it is computed from a tangent, and nothing says why
} Cause;

#define NOT_AN_OUTPUT UINT32_MAX

typedef struct Finding {
    Cause cause;
    NodeId node;
    uint32_t output, slot; // NOT_AN_OUTPUT for a node that is pinned to the forward
    bool repairable;
} Finding;

typedef struct Findings {
    const Graph *graph;
    Arena *arena;
    Sides sides;
    BackwardPath *paths; // by node; set for the backward's
    History *histories;  // by node
    VEC(Finding) list;
    uint32_t n_tangents;    // not counting effect tokens
    uint32_t right_count;   // the forward-output count that fits the gradients; 0 if none does
    uint32_t valid_leading; // how many forward outputs come before the first invalid one
    AccessCache kernels;
} Findings;

// In a captured graph, the last node that is tagged is_forward; else the output. PyTorch tags all
// of the forward, but nothing in a custom Function's backward: later untagged nodes are the
// backward's.
NodeId end_of_forward(const Graph *g);
// False only if find_invalid would find nothing. It is one walk, with no storage analysis.
bool may_be_invalid(Arena *arena, const Graph *g);
Findings find_invalid(Arena *arena, const Graph *g);
History *trace_histories(const Findings *findings);
// The forward-output count at which the other outputs are one gradient for each primal; or 0.
uint32_t fitting_count(Arena *arena, const Graph *g);

// Each leaves a diagnostic with its notes, remarks, and a row in the report.
void report_invalid(Findings *findings, const Finding *finding, bool *remarked);
void report_repair(Findings *findings, const Finding *finding, Str replacement, bool cloned);
// Warns of a forward-output count that does not fit, though no output is invalid.
void report_doubtful_count(Arena *arena, const Graph *g);
