// What a caller can observe of a program, and the comparison of two such outcomes.
#pragma once

#include "check/equiv/interpreter.h"

// An input or an output.
typedef struct Observable {
    NodeRef site;    // the input, or the output node
    uint32_t number; // among the original's inputs or outputs
    NodeId node;     // what an output returns; NO_NODE for a constant
    bool is_input;
    AbsValue val;
    bool has_halfway;
    ValueRead halfway; // what it held when the forward ended
} Observable;

// The original's inputs, then its outputs.
typedef struct Observables {
    const Graph *original;
    Observable *items;
    uint32_t count;
    NodeRef end; // the last output node
} Observables;

// Reports the first difference. `halves`: the second program is a forward and a backward.
Status observables_compare(Interpreter *in, const Observables *want, const Observables *got,
                           bool halves);
