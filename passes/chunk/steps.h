// The chunked forms of a graph that a planner tries, each leaner and slower than the one before.
#pragma once

#include "passes/chunk/region.h"
#include "target/cost.h"

typedef struct ChunkSteps {
    Arena *arena;
    const CostModel *costs;
    double byte_seconds; // about what it costs to spare a byte by recomputing
    Regions regions;
    int64_t *chunk_rows; // by region; 0 if it is not chunked
    int64_t *before;     // the same before the last step, if that made chunks smaller; else NULL
    bool has_shrunk;     // the first step is finer, since real models seldom need a second
    // What the loops add to a step: matmuls that run again, and weights that each chunk reads.
    int64_t flops;
    double seconds;
} ChunkSteps;

ChunkSteps chunk_steps_begin(Arena *arena, const Graph *g, const CostModel *costs,
                             double byte_seconds);
// Makes smaller the chunks of the loop with this body, and of its like. If that is NULL, or they
// are a trifle beside `peak`, it chunks the widest regions that are left. False if nothing changes.
bool chunk_steps_next(ChunkSteps *steps, const Graph *body, int64_t peak);
// The rows by region as text, in which "512,0*16" stands for 512 and sixteen times 0.
const char *chunk_steps_text(const ChunkSteps *steps);
// Goes straight to the form with that text. False if this graph has none such.
bool chunk_steps_go_to(ChunkSteps *steps, const char *text);
// Takes back the last step if it made chunks smaller, and says whether it did.
bool chunk_steps_unshrink(ChunkSteps *steps);
