// What must be assumed of a graph's inputs and constants before anything follows from them.
#pragma once

#include "ir/module.h"

// Gives them the strides and device that the dump omits, and notes each assumption at `place`.
void assume_inputs(Graph *g, Place place);
