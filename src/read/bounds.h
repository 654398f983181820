// What the readers refuse, beyond support/limits.h, so that no input takes time or memory out of
// proportion to its size. docs/reading.md states these for users.
#pragma once

enum {
    MOST_LINES = 1 << 23,
    MOST_FUNCTIONS = 1 << 16,   // graphs and subgraphs in a text
    MOST_ARGUMENTS = 1 << 22,   // in one statement, the items of lists included
    MOST_JSON_VALUES = 1 << 23, // in an exported program, each of which takes a cJSON node

    // An archive may always inflate to this size, and beyond it by this factor. Dumps reach 30.
    FREE_INFLATION = 1 << 25,
    MOST_INFLATION = 200,
};
