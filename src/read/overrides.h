// The options that supply what a dump lacks. They apply to every format.
#pragma once

#include "ir/module.h"

extern const OptionSpec read_options[];

Status apply_schemas(Context *ctx); // --schema
Status apply_hints(Context *ctx);   // --hint
Status apply_types(Graph *g);       // --input-type
Status apply_sides(Graph *g);       // --side
// Notes the symbols without hints and the ops without schemas, with the option for each.
void note_unknowns(const Module *module, Place place);
