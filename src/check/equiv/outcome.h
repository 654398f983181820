// What a caller can observe of a program, and the comparison of two such outcomes.
#pragma once

#include "check/equiv/machine.h"

// An input or an output.
typedef struct Observed {
    Site site;       // the input, or the output node
    uint32_t number; // among the original's inputs or outputs
    NodeId node;     // what an output returns; NO_NODE for a constant
    bool is_input;
    Datum datum;
    bool has_halfway;
    Seen halfway; // what it held when the forward ended
} Observed;

// The original's inputs, then its outputs.
typedef struct Outcome {
    const Graph *original;
    Observed *items;
    uint32_t count;
    Site end; // the last output node
} Outcome;

// Reports the first difference. `halves`: the second program is a forward and a backward.
Status outcomes_compare(Machine *m, const Outcome *want, const Outcome *got, bool halves);
