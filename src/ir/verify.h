// The verifier: what every pass and writer may assume of a graph.
//
// Inputs come first and the one output last; names are unique identifiers; operands precede their
// users; tensors have sane sizes; `getitem` has an operand and a key, within the tuple's type if it
// has one; Triton wrappers, auto_functionalized and with_effects have their arguments; ops with an
// OpCode have their tensor operand in slot 0; marks lie on operands that the op writes; halves fit
// each other. Nothing else is promised: in particular types may be unknown, or wrong for their op.
#pragma once

#include "ir/module.h"

// Each reports every error that it finds, up to a screenful, and returns whether there was none.
bool graph_verify(const Graph *g);
bool halves_verify(const Module *module); // that they fit each other, if there are any
bool module_verify(const Module *module);
