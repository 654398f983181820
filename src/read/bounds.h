// What the readers refuse, beyond support/limits.h, so that no input takes time or memory out of
// proportion to its size. docs/reading.md states these for users.
#pragma once

enum {
    MOST_LINES = 1 << 23,
    MOST_STRAY_BYTES = 1 << 20, // that are not UTF-8
    MOST_FUNCTIONS = 1 << 16,   // graphs and subgraphs in a text
    MOST_ARGUMENTS = 1 << 22,   // in one statement, the items of lists included
    MOST_JSON_VALUES = 1 << 23, // in an exported program, each of which takes a cJSON node

    // A text may hold this many nodes, and one more for each so many bytes. Dumps take 150.
    FREE_NODES = 1 << 18,
    LEAST_NODE_BYTES = 32,

    // An archive may always inflate to this size, and beyond it by this factor. Models' dumps
    // reach 15.
    FREE_INFLATION = 1 << 25,
    MOST_INFLATION = 50,
};
