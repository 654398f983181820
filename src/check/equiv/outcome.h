// What a caller can observe of a program, and the comparison of two programs by that.
#pragma once

#include "check/equiv/run.h"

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

// Reports the first difference. `halves`: the rewrite is a forward and a backward.
Status observables_compare(Interpreter *in, const Observables *want, const Observables *got,
                           bool halves);

// explain.c
// Reports where and why `got` came to differ from `want`, under the headline "`subject` differs".
Status explain_values(Interpreter *in, ValueRead want, ValueRead got, NodeRef place,
                      const char *subject);
Status explain_records(Interpreter *in, const CallRecord *want, const CallRecord *got,
                       const char *subject);
// Reports an error for a refutation or for an open question, and returns `status`.
PRINTF_LIKE(3) Status report_verdict(Status status, NodeRef place, const char *format, ...);
