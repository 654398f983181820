// Puts a functional write as a question for buffers_fit.
#pragma once

#include "analysis/reuse/profit.h"

// When a backward may overwrite what its forward saved. One that does cannot run twice.
typedef struct SavedPolicy {
    enum { OVERWRITE_NEVER, OVERWRITE_PROGRAM, OVERWRITE_ALWAYS } overwrite;
    Map joint_names; // filled on demand
} SavedPolicy;

SavedPolicy saved_begin(const Context *ctx);
// Whether `dest` lies in a donated input, and node `id` may overwrite that.
bool saved_may_overwrite(SavedPolicy *saved, const Buffers *b, NodeId id, NodeId dest);

// The site's `index`th write. `slots` must outlive the result.
Reuse reuse_of_write(Buffers *b, SavedPolicy *saved, NodeId id, uint32_t index,
                     const uint8_t *slots);
// Whether the dest is memory that nothing has written, so that a new allocation is as good a copy.
bool dest_is_uninitialized(const Buffers *b, const Reuse *t);
