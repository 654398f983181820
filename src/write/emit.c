#include "write/emit.h"

const Emitter *const library_emitters[] = {&emit_json, &emit_fx, &emit_cuda, NULL};

const Emitter *emitter_find(const Emitter *const *table, const char *name) {
    while (*table && !text_is((*table)->name, name))
        table++;
    return *table;
}
