// Running a command on every graph of a run.
#pragma once

#include "tools/graphopt/command.h"

// Does the command's work for graph `index`. Its files go into `directory`, which may be NULL. It
// leaves cli->module NULL, and returns STATUS_OK, to pass over a graph.
typedef Status (*GraphJob)(Cli *cli, const Input *input, uint32_t index, const char *directory,
                           void *state);

typedef enum GraphChoice {
    CHOOSE_ONE,    // unless --graph=all
    CHOOSE_ALL,    // also if the user chose none, and no graph is the obvious one
    CHOOSE_JOINTS, // the same, but only the joint graphs
} GraphChoice;

// Opens the operand, and runs the job on the graph that the user chose, or on each in turn. Then
// graph N gets the directory N under -o, and its result goes into cli->modules.
Status cli_each(Cli *cli, const char *operand, GraphChoice choice, GraphJob job, void *state);
// Under cli_each, adds a line that says which of several graphs the text after it is about.
void cli_title(const Cli *cli, Buf *out, const Input *input, uint32_t index);
