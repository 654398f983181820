// Parses the dumps that read/text/scan.h finds.
#pragma once

#include "read/text/parser.h"

// Sets module->main and its subgraphs. Their kinds and missing types are left to the caller.
// `*hints` is set even on failure.
Status text_parse(const Document *doc, const Dump *dump, Module *module, KindHints *hints);
// Gives inputs and constants the types that a script's set-up code states.
void script_read_types(TextReader *reader, const Dump *dump, Graph *g);
// Gives constants the elements that our own FX output states.
void text_read_constants(const Document *doc, const Dump *dump, Graph *g);
