// Minimum cuts of a directed network, by push-relabel over flat arrays.
//
//     FlowNetwork net = flow_network(arena, n_vertices, source, sink);
//     flow_add_arc(&net, source, a, FLOW_INFINITE);
//     flow_add_arc(&net, a, sink, 4096);
//     FlowCut cut = flow_min_cut(arena, &net);
#pragma once

#include "support/vec.h"

#include <stdbool.h>

#define FLOW_INFINITE INT64_MAX

typedef struct FlowArc {
    uint32_t from, to;
    int64_t capacity; // not negative
} FlowArc;

// Parallel arcs and loops are allowed. Capacities may be edited between solves.
typedef struct FlowNetwork {
    Arena *arena;
    uint32_t n_vertices, source, sink;
    VEC(FlowArc) arcs;
} FlowNetwork;

static inline FlowNetwork flow_network(Arena *arena, uint32_t n_vertices, uint32_t source,
                                       uint32_t sink) {
    return (FlowNetwork){.arena = arena, .n_vertices = n_vertices, .source = source, .sink = sink};
}

static inline uint32_t flow_add_vertex(FlowNetwork *net) {
    return net->n_vertices++;
}

static inline void flow_add_arc(FlowNetwork *net, uint32_t from, uint32_t to, int64_t capacity) {
    VEC_PUSH(net->arena, net->arcs, (FlowArc){from, to, capacity});
}

typedef struct FlowCut {
    bool finite; // false if infinite arcs alone lead from the source to the sink
    // Of a finite cut. Among equal cuts it is the one nearest the sink: its sink side is least.
    int64_t value;         // saturates below FLOW_INFINITE
    const bool *sink_side; // by vertex
} FlowCut;

// Exact while the finite capacities that leave the source, or a vertex tied to it by infinite arcs,
// sum to less than 2^61. Beyond that, all capacities lose as many low bits as it takes.
FlowCut flow_min_cut(Arena *arena, const FlowNetwork *net);

// Parametric runs. Raising capacities out of the source keeps the flow found so far, so a whole
// series of cuts costs little more than one. Their sink sides are nested, and shrink.
typedef struct FlowSolver FlowSolver;

// `net` must outlive the solver, unchanged.
FlowSolver *flow_solver_new(Arena *arena, const FlowNetwork *net);
// Adds an arc of finite capacity from the source. Exact while all of them sum to less than 2^61.
void flow_solver_supply(FlowSolver *solver, uint32_t vertex, int64_t capacity);
// The cut's arrays are valid until the next call.
FlowCut flow_solver_cut(FlowSolver *solver);
