// An output format. Emitters write into memory, so a failure leaves no file half-written.
#pragma once

#include "ir/module.h"
#include "support/file.h"

typedef struct Emitter {
    const char *name; // as in --emit
    const char *summary;
    const OptionSpec *options; // may be NULL
    // Adds its files ("graph.py", "forward.py", ...). It may add a section to module->figures.
    Status (*emit)(Module *module, OutputFiles *files);
} Emitter;

extern const Emitter emit_json, emit_fx, emit_cuda;
extern const Emitter *const library_emitters[]; // those three, then NULL

const Emitter *emitter_find(const Emitter *const *table, const char *name); // or NULL
