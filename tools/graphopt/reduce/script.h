// A graph as a Python script that runs it under stock PyTorch: the partitioner if it is a joint,
// then eager, then Inductor.
#pragma once

#include "ir/module.h"
#include "support/file.h"

// `kernels` is Python that registers the graph's Triton kernels, or NULL.
void script_write(Buf *out, const Graph *g, const char *kernels);
// That Python, as fx_graph_runnable.py has it ahead of the graph's line; NULL if there is none.
const char *script_find_kernels(Arena *arena, Bytes dump, uint32_t before_line);
