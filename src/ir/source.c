#include "ir/graph.h"

#include "support/hash.h"

static bool same_source(const void *member, const void *key) {
    const Source *a = member, *b = key;
    return a->file == b->file && a->function == b->function && a->code == b->code &&
           a->line == b->line && a->backward == b->backward && a->extra == b->extra;
}

const Source *source_intern(Context *ctx, const Source *source) {
    uint64_t hash = hash_pointer(MAP_PAIR(source->backward, source->line), source->file);
    hash = hash_pointer(hash_pointer(hash, source->code), source->function);
    hash = hash_pointer(hash, source->extra);
    const Source *found = set_find(&ctx->sources, hash, same_source, source);
    if (found)
        return found;
    Source *made = NEW_COPY(ctx->arena, Source, source, 1);
    made->index = ctx->sources.count;
    set_add(ctx->arena, &ctx->sources, hash, made);
    return made;
}

const char *source_brief(Arena *arena, const Source *source) {
    if (!source || !source->file)
        return source && source->code ? source->code : "";
    const char *slash = strrchr(source->file, '/');
    bool has_code = source->code && *source->code;
    return arena_printf(arena, "%s:%u%s%s", slash ? slash + 1 : source->file, source->line,
                        has_code ? ": " : "", has_code ? source->code : "");
}
