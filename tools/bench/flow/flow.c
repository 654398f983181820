// Times the min-cut solver beside igraph's, in CPU time, on the same networks.
//
//     bench-flow JOINT...     the partitioner's networks for each graph, with and without its bans
//
// Ours is timed from the list of arcs; igraph's from its finished graph.
#include "solve/flow.h"

#include "passes/partition/plan.h"
#include "passes/partition/rules.h"
#include "read/read.h"

#include <igraph.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

enum { REPEATS = 9 };

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double time_ours(const FlowNetwork *net, double *value) {
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        Arena *arena = arena_new(net->arena);
        double start = cpu_seconds();
        *value = (double)flow_min_cut(arena, net).value;
        best = fmin(best, cpu_seconds() - start);
        arena_free(arena);
    }
    return best;
}

// igraph has no infinite capacity, so `infinite` stands in: any value above the minimum cut's.
static double time_igraph(const FlowNetwork *net, double infinite, double *value) {
    igraph_vector_int_t ends, side;
    igraph_vector_t capacities;
    igraph_vector_int_init(&ends, 0);
    igraph_vector_int_init(&side, 0);
    igraph_vector_init(&capacities, 0);
    for (uint32_t a = 0; a < net->arcs.count; a++) {
        igraph_vector_int_push_back(&ends, net->arcs.items[a].from);
        igraph_vector_int_push_back(&ends, net->arcs.items[a].to);
        igraph_vector_push_back(&capacities, fmin((double)net->arcs.items[a].capacity, infinite));
    }
    igraph_t graph;
    igraph_create(&graph, &ends, net->n_vertices, IGRAPH_DIRECTED);
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        double start = cpu_seconds();
        igraph_st_mincut(&graph, value, NULL, &side, NULL, net->source, net->sink, &capacities);
        best = fmin(best, cpu_seconds() - start);
    }
    igraph_destroy(&graph);
    igraph_vector_destroy(&capacities);
    igraph_vector_int_destroy(&side);
    igraph_vector_int_destroy(&ends);
    return best;
}

// False if the two disagree.
static bool compare(const char *name, const char *variant, const FlowNetwork *net) {
    double ours, theirs, seconds = time_ours(net, &ours);
    printf("%-28s %-8s %9u %9u %10.3f", name, variant, net->n_vertices, net->arcs.count,
           1e3 * seconds);
    double peer = time_igraph(net, 2 * ours + 1, &theirs);
    bool agree = fabs(ours - theirs) <= 1e-9 * ours;
    printf(" %10.3f %7.1f%s\n", 1e3 * peer, peer / seconds, agree ? "" : "  DIFFERENT VALUES");
    return agree;
}

static bool compare_real(Context *ctx, const char *path) {
    Bytes bytes;
    Input input;
    uint32_t index;
    Module *module;
    Problem problem;
    if (file_read(ctx->arena, &ctx->diags, path, &bytes) || input_open(ctx, path, bytes, &input) ||
        input_choose(&input, &index) || input_load(&input, index, &module) ||
        module->main->kind != GRAPH_JOINT || problem_build(ctx->arena, module->main, &problem)) {
        fprintf(stderr, "%s: cannot read a joint graph from it\n", path);
        return false;
    }
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    FlowNetwork banned = speed_network(ctx->arena, &problem, BAN_NONE);
    FlowNetwork open = speed_network(ctx->arena, &problem, BAN_LAST_FOR_SPEED);
    bool agree = compare(name, "default", &banned);
    return compare(name, "no bans", &open) && agree;
}

int main(int argc, char **argv) {
    Context *ctx = context_new();
    if (!ctx)
        return 2;
    printf("%-28s %-8s %9s %9s %10s %10s %7s\n", "network", "", "vertices", "arcs", "ours ms",
           "igraph ms", "ratio");
    bool agree = true;
    for (int i = 1; i < argc; i++)
        agree &= compare_real(ctx, argv[i]);
    context_free(ctx);
    return !agree;
}
