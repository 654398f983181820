#pragma once

#include "tools/graphopt/command.h"

// The page that leads to those of cli->modules. Only a build that draws has it.
void index_write(Buf *out, const Cli *cli);
