#pragma once

#include "tools/graphopt/command.h"

// Once the command has run, warns of each of the first `n_given` options that nothing has read.
// Without this, `--max-peak=1GiB in.json` would seem to have met its limit.
void warn_of_idle_options(Cli *cli, const Command *command, uint32_t n_given);
