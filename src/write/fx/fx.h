// FX Python text, in the form of print_readable.
#pragma once

#include "ir/module.h"

// A file that runs under PyTorch: imports, then the class, with marks lowered.
void fx_write_file(Buf *out, const Graph *g);
// The class alone, with marks lowered and no `; x = None` or source comments: for diffs and dumps.
void fx_write_listing(Buf *out, const Graph *g);
// One node's statement, on one line with no indent or newline.
void fx_write_node(Buf *out, const Graph *g, NodeId id);
