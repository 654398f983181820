// Recognizes the ops whose result holds the same values as one operand.
#pragma once

#include "analysis/needs.h"

// The slot of the operand that node `id` copies if the two have one dtype, device and shape, which
// the caller checks; or NO_SLOT.
uint32_t noop_copied_slot(Arena *arena, const StorageMap *map, NodeId id);

// Whether it is a view that changes nothing. `all` admits permute, expand and their kin.
bool noop_is_same_view(const StorageMap *map, NodeId id, bool all);
