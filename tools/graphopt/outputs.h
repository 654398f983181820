// Puts a command's files on the disk without losing or mixing what is there.
#pragma once

#include "tools/graphopt/command.h"

// Fails if a report at `path` would take the place of a graph, a case or a file of this run.
Status outputs_check_report(Cli *cli, const char *path);
// Whether a run that failed with status 2 should still write its report. The path may be there by
// mistake, as in `--report notes.txt`, so the most that it replaces is an earlier report.
bool outputs_report_failure(Cli *cli, const char *path);
// Writes cli->files while no other run writes to -o, and removes or names what earlier runs left.
Status outputs_commit(Cli *cli);
