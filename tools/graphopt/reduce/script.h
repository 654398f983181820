// A reduced graph as a Python script that runs it.
#pragma once

#include "ir/module.h"

// The FX file, and a main block that calls the graph on made-up inputs.
void script_write(Buf *out, const Graph *g);
