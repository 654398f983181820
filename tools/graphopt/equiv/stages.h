// Which graphs of a run are stages of one another.
#pragma once

#include "tools/graphopt/command.h"

// A graph and what the next stage made of it: one graph, or a forward and a backward.
typedef struct RunStep {
    uint32_t count, index[3];
    Module *module[3];
} RunStep;

typedef VEC(RunStep) RunSteps;

// Finds and loads the steps. Fails if one of their graphs cannot be read, but finds the others.
Status pair_stages(Cli *cli, const Input *run, RunSteps *steps);
