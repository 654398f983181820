// The texts that describe the command. All are made from its tables.
#pragma once

#include "tools/graphopt/command.h"

typedef struct OptionGroup {
    const char *title;
    const OptionSpec *options;
} OptionGroup;

typedef VEC(OptionGroup) OptionGroups;

// Every option that `command` takes, its own first; those of all commands if it is NULL.
OptionGroups option_groups(Arena *arena, const Command *command);

// "--max-peak=SIZE", for the prefix "--".
const char *option_usage(Arena *arena, const char *prefix, const OptionSpec *option);

void help_write(Buf *out, const Command *command);
void help_list_passes(Buf *out, const Pipeline *pipeline);
