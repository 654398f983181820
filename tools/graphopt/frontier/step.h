// The frontier of a whole training step, from a folder that graphopt.capture wrote.
#pragma once

#include "tools/graphopt/command.h"

// Runs cli->pipeline on each graph of the step. The result has the form of one graph's frontier,
// with no "saved" list. Its "graphs" are the files and their calls, and each point has their
// plans. *frontier is left alone if the folder records no step.
Status step_frontier(Cli *cli, const char *folder, Value *frontier);
