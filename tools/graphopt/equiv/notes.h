// Readers state every assumption that they make, but a comparison does not rest on all of them.
#pragma once

#include "tools/graphopt/command.h"

// Like cli_load, without the notes on size hints and, unless `as_joint`, on where the forward ends.
Status load_for_comparison(Cli *cli, uint32_t operand, bool as_joint, Module **module);
