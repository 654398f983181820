// Works out what a text dump does not state: the graph's kind and its forward-output count.
#pragma once

#include "read/text/parser.h"

// Flags the inputs that are effect tokens. The functions below count on it.
void mark_tokens(Graph *g);
// Without a diagnostic, so that it can list graphs as well. `heading` may state either.
GraphKind kind_guess(const Graph *g, const Heading *heading, const KindHints *hints);
// A joint graph's forward outputs, from its one gradient per primal. Negative if it has too few.
int64_t joint_forward_outputs(const Graph *g);
// The inputs of a backward half that come from its forward.
uint32_t backward_saved_inputs(const Graph *g);
// Sets the kind, the forward-output count and the inputs' roles, and notes what it had to infer.
// `from_siblings` is the count that the file's other graphs imply for a forward half, or -1.
Status kind_settle(Graph *g, const Heading *heading, const KindHints *hints, int64_t from_siblings,
                   Place place);
// Notes the writes to inputs that nothing assigns to the forward or the backward.
void note_assumed_sides(const Graph *g);
