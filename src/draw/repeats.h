// Finds a model's repeated layers from the sequence of its ops, since text dumps name no modules.
#pragma once

#include "draw/outline.h"

// Fills in the repeats and their tables, from the gaps and crossings. Time is linear in the graph.
void find_repeats(Arena *arena, Outline *outline);
