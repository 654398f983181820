// Runs one case in this process, and holds the result against its expectations.
#pragma once

#include "tools/graphopt/command.h"
#include "tools/graphopt/test/case.h"

// What one RUN line did.
typedef struct RunResult {
    Cli *cli; // with a context of its own, which is freed with the arena
    Status status;
    const char *output;
} RunResult;

// False if the graph could not be put in a temporary file.
bool case_run(Arena *arena, const Case *c, const RunLine *run, RunResult *result);

typedef enum CaseVerdict { CASE_PASSED, CASE_FAILED, CASE_MALFORMED, CASE_UPDATED } CaseVerdict;

// Explains a failure in `report`. With `update`, it rewrites OUTPUT lines that are out of date,
// provided that all else holds.
CaseVerdict case_judge(Arena *arena, const char *path, bool update, Buf *report);
