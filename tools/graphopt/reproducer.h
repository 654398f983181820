// After an internal failure, keeps the input in a file and says how to run it again.
#pragma once

#include "tools/graphopt/command.h"

// Has a crash do that too. `cli` and `argv` must last as long as the process.
void reproducer_arm(const Cli *cli, int argc, char **argv);
// Safe to call in a signal handler.
void reproducer_write(void);
