#include "solve/flow.h"

#include "support/arith.h"
#include "tests/unit/harness.h"
#include "tests/unit/limits/random.h"

#include <igraph.h>

static FlowNetwork random_network(Arena *arena, uint64_t *seed, uint32_t n_vertices,
                                  uint32_t n_arcs, uint32_t infinite_in_100) {
    FlowNetwork net = flow_network(arena, n_vertices, 0, 1);
    for (uint32_t a = 0; a < n_arcs; a++) {
        uint32_t from = draw(seed, 8) ? draw(seed, n_vertices) : net.source;
        uint32_t to = draw(seed, 8) ? draw(seed, n_vertices) : net.sink;
        bool infinite = draw(seed, 100) < infinite_in_100;
        flow_add_arc(&net, from, to, infinite ? FLOW_INFINITE : draw(seed, 6));
    }
    return net;
}

// The least value, and in *side the vertices that every cut of that value leaves with the sink.
static int64_t try_every_cut(const FlowNetwork *net, uint32_t *side) {
    int64_t least = FLOW_INFINITE;
    for (uint32_t mask = 2; mask < 1u << net->n_vertices; mask += 4) {
        int64_t value = 0;
        for (uint32_t a = 0; a < net->arcs.count; a++) {
            const FlowArc *arc = &net->arcs.items[a];
            if (!(mask >> arc->from & 1) && mask >> arc->to & 1)
                value = sat_add(value, arc->capacity);
        }
        if (value <= least)
            *side = value < least ? mask : *side & mask;
        least = min_i64(least, value);
    }
    return least;
}

static void check_against_every_cut(const FlowNetwork *net, const FlowCut *cut, int round) {
    uint32_t side = 0;
    int64_t least = try_every_cut(net, &side);
    bool right = cut->finite == (least != FLOW_INFINITE) && cut->value == least;
    if (right && cut->finite) {
        for (uint32_t v = 0; v < net->n_vertices; v++)
            right &= cut->sink_side[v] == (side >> v & 1);
    }
    cr_assert(right, "round %d", round);
}

Test(flow, finds_the_least_cut_nearest_the_sink) {
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        Arena *arena = arena_new(test_context()->arena);
        FlowNetwork net = random_network(arena, &seed, 2 + draw(&seed, 9), draw(&seed, 30), 20);
        FlowCut cut = flow_min_cut(arena, &net);
        check_against_every_cut(&net, &cut, round);
        arena_free(arena);
    }
}

Test(flow, raising_the_supply_gives_what_a_fresh_solve_would) {
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        Arena *arena = arena_new(test_context()->arena);
        uint64_t same_seed = seed;
        FlowNetwork net = random_network(arena, &seed, 9, 20, 10);
        FlowNetwork raised = random_network(arena, &same_seed, 9, 20, 10);
        FlowSolver *solver = flow_solver_new(arena, &net);
        for (int step = 0; step < 8; step++) {
            uint32_t vertex = draw(&seed, 9), more = draw(&seed, 4);
            flow_solver_supply(solver, vertex, more);
            flow_add_arc(&raised, raised.source, vertex, more);
            FlowCut cut = flow_solver_cut(solver);
            check_against_every_cut(&raised, &cut, round);
        }
        arena_free(arena);
    }
}

static int64_t value_by_igraph(const FlowNetwork *net) {
    igraph_vector_int_t ends;
    igraph_vector_t capacities;
    igraph_vector_int_init(&ends, 0);
    igraph_vector_init(&capacities, 0);
    for (uint32_t a = 0; a < net->arcs.count; a++) {
        const FlowArc *arc = &net->arcs.items[a];
        igraph_vector_int_push_back(&ends, arc->from);
        igraph_vector_int_push_back(&ends, arc->to);
        igraph_vector_push_back(&capacities, (double)min_i64(arc->capacity, 1000000000));
    }
    igraph_t graph;
    igraph_real_t value;
    igraph_create(&graph, &ends, net->n_vertices, IGRAPH_DIRECTED);
    igraph_maxflow_value(&graph, &value, net->source, net->sink, &capacities, NULL);
    igraph_destroy(&graph);
    igraph_vector_destroy(&capacities);
    igraph_vector_int_destroy(&ends);
    return value < 1e9 ? (int64_t)value : FLOW_INFINITE;
}

Test(flow, agrees_with_igraph) {
    uint64_t seed = 3;
    for (int round = 0; round < 60; round++) {
        Arena *arena = arena_new(test_context()->arena);
        uint32_t size = 50 + draw(&seed, 1000);
        FlowNetwork net =
            random_network(arena, &seed, size, size * (2 + draw(&seed, 4)), round % 3);
        cr_assert_eq(flow_min_cut(arena, &net).value, value_by_igraph(&net), "round %d", round);
        arena_free(arena);
    }
}

Test(flow, tells_apart_capacities_that_a_double_would_not) {
    FlowNetwork net = flow_network(test_context()->arena, 3, 0, 1);
    flow_add_arc(&net, 0, 2, (int64_t)1 << 60);
    flow_add_arc(&net, 2, 1, ((int64_t)1 << 60) + 1);
    FlowCut cut = flow_min_cut(net.arena, &net);
    cr_assert_eq(cut.value, (int64_t)1 << 60);
    cr_assert(cut.sink_side[2]);
}

Test(flow, survives_capacities_whose_sum_overflows) {
    FlowNetwork net = flow_network(test_context()->arena, 4, 0, 1);
    for (int i = 0; i < 9; i++) {
        flow_add_arc(&net, 0, 2, INT64_MAX - 1);
        flow_add_arc(&net, 3, 1, INT64_MAX - 1);
    }
    flow_add_arc(&net, 2, 3, (int64_t)1 << 40);
    cr_assert_eq(flow_min_cut(net.arena, &net).value, (int64_t)1 << 40);
}

Test(flow, cuts_a_very_long_chain_at_its_weakest_link) {
    enum { LENGTH = 300000, WEAKEST = 123456 };
    FlowNetwork net = flow_network(test_context()->arena, LENGTH + 1, 0, LENGTH);
    for (uint32_t v = 0; v < LENGTH; v++)
        flow_add_arc(&net, v, v + 1, v == WEAKEST ? 5 : 2 * LENGTH - v);
    FlowCut cut = flow_min_cut(net.arena, &net);
    cr_assert_eq(cut.value, 5);
    cr_assert(!cut.sink_side[WEAKEST] && cut.sink_side[WEAKEST + 1]);
}
