// --writes=KERNEL:arg,arg: the user's statement of all that a kernel writes. KERNEL is a
// kernel_idx, or a name in the kernel table. Statements about one kernel add up, and `KERNEL:`
// says that it writes nothing.
#pragma once

#include "ir/module.h"

typedef struct Statement {
    const char *text; // as it was given
    Str kernel;
    int64_t index; // -1 if `kernel` is a name
    VEC(Str) arguments;
} Statement;

typedef struct StatedWrites {
    VEC(Statement) list;
} StatedWrites;

// The option's row, for an OptionSpec table.
#define WRITES_OPTION                                                                              \
    {                                                                                              \
        "writes", OPTION_TEXT, "KERNEL:ARG,...",                                                   \
            "all that a Triton kernel writes; KERNEL is its kernel_idx or name (repeatable)"       \
    }

// Reads every --writes in the context's options. A malformed one is STATUS_BAD_INPUT.
Status stated_writes_parse(Arena *arena, Context *ctx, StatedWrites *stated);
// Reports a statement that names no kernel of the module as it was read, or an argument that is
// none of that kernel's tensors.
Status stated_writes_check(const StatedWrites *stated, const Module *module);

// Whether any statement is about this node's kernel.
bool stated_writes_cover(const StatedWrites *stated, const Node *launch);
bool stated_writes_include(const StatedWrites *stated, const Node *launch, Str argument);
