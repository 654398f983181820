// Finds a model's repeated layers from the sequence of its ops, since text dumps name no modules.
#pragma once

#include "draw/outline.h"

// Fills `repeats` and `repeat_of`, from the rest of the outline. Time is linear in the graph.
void find_repeats(Arena *arena, Outline *outline);
