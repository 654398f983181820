#include "ir/context.h"

#include <stdio.h>

static Context *populate(Arena *arena) {
    Context *ctx = NEW(arena, Context, 1);
    ctx->arena = ctx->diags.arena = ctx->options.arena = ctx->strings.arena = arena;
    ctx->dims = NEW(arena, DimTable, 1);
    return ctx;
}

Context *context_new(void) {
    Arena *volatile arena = arena_root();
    if (!arena)
        return NULL;
    jmp_buf trap;
    if (setjmp(trap)) {
        arena_free(arena);
        return NULL;
    }
    arena_set_trap(arena, &trap);
    Context *ctx = populate(arena);
    arena_set_trap(arena, NULL);
    return ctx;
}

Context *context_within(Arena *parent) {
    return populate(arena_new(parent));
}

void context_free(Context *ctx) {
    if (ctx)
        arena_free(ctx->arena);
}

Str fresh_name(Context *ctx, const char *stem) {
    if (!pool_find(&ctx->strings, stem, strlen(stem)))
        return intern(ctx, stem);
    uint32_t *last = map_slot(ctx->arena, &ctx->name_counters, MAP_KEY(intern(ctx, stem)));
    *last = *last == MAP_NONE ? 0 : *last;
    char name[256];
    do
        snprintf(name, sizeof name, "%.200s_%u", stem, ++*last);
    while (pool_find(&ctx->strings, name, strlen(name)));
    return intern(ctx, name);
}
