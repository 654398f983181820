// Puts a functional write as a question for buffers_fit.
#pragma once

#include "analysis/reuse/profit.h"

// When a backward may overwrite what its forward saved. One that does cannot run twice.
typedef struct Saved {
    enum { OVERWRITE_NEVER, OVERWRITE_PROGRAM, OVERWRITE_ALWAYS } overwrite;
    Map joint_names; // filled on demand
} Saved;

Saved saved_begin(const Context *ctx);
// Whether `host` lies in a donated input, and node `id` may overwrite that.
bool saved_may_overwrite(Saved *saved, const Buffers *b, NodeId id, NodeId host);

// The site's `index`th write. `slots` must outlive the result.
Tenant tenant_of_write(Buffers *b, Saved *saved, NodeId id, uint32_t index, const uint8_t *slots);
// Whether the host is memory that nothing has written, so that a new allocation is as good a copy.
bool tenant_is_blank(const Buffers *b, const Tenant *t);
