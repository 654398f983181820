// The parts of cli_emit, for the main command.
#pragma once

#include "tools/graphopt/command.h"

typedef VEC(const Emitter *) Formats;

// The formats of --emit, or of `fallback` if that was not given.
Status cli_formats(Cli *cli, const char *fallback, Formats *formats);
bool formats_have(const Formats *formats, const char *name);
// The directory of -o; NULL for standard output.
const char *cli_directory(const Cli *cli);
Status cli_emit_into(Cli *cli, Module *module, const Formats *formats, const char *directory);
// Takes back the notes from `first` on that are about size hints or, unless `as_joint`, about where
// the forward ends.
void drop_assumptions(Cli *cli, uint32_t first, bool as_joint);
// Like cli_load, without those notes.
Status load_for_comparison(Cli *cli, uint32_t operand, bool as_joint, Module **module);
