#include "support/arena.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Under AddressSanitizer each allocation is followed by a poisoned gap, as malloc's would be.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define POISON_GAPS
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(POISON_GAPS)
#include <sanitizer/asan_interface.h>
enum { GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
enum { GAP = 0 };
#endif

enum {
    ALIGNMENT = 8,
    FIRST_BLOCK = 4 << 10,
    LARGEST_BLOCK = 256 << 10,
    OWN_BLOCK = 16 << 10, // an allocation this large has a block to itself, which realloc can grow
};

typedef struct ArenaBlock {
    struct ArenaBlock *next, **link;
} ArenaBlock;

typedef struct Deferred {
    struct Deferred *next;
    void (*release)(void *);
    void *object;
} Deferred;

struct Arena {
    char *next, *end;
    size_t block_size;
    ArenaBlock *blocks;
    Deferred *deferred;
    Arena *root, *parent, *child, *sibling, **link;
    jmp_buf *trap;     // on the root
    size_t fail_after; // on the root
};

void arena_out_of_memory(Arena *arena) {
    if (arena->root->trap)
        longjmp(*arena->root->trap, 1);
    abort(); // only in a test: the API and the command always set a trap
}

jmp_buf *arena_set_trap(Arena *arena, jmp_buf *trap) {
    jmp_buf *previous = arena->root->trap;
    arena->root->trap = trap;
    return previous;
}

void arena_fail_after(Arena *arena, size_t count) {
    arena->root->fail_after = count;
}

static void *reallocate(Arena *arena, void *old, size_t size) {
    Arena *root = arena->root;
    bool refused = size > PTRDIFF_MAX / 2 || (root->fail_after && --root->fail_after == 0);
    void *memory = refused ? NULL : realloc(old, size);
    if (!memory)
        arena_out_of_memory(arena);
    return memory;
}

Arena *arena_root(void) {
    Arena *arena = calloc(1, sizeof *arena);
    if (arena)
        arena->root = arena;
    return arena;
}

Arena *arena_new(Arena *parent) {
    Arena *arena = reallocate(parent, NULL, sizeof *arena);
    *arena = (Arena){
        .root = parent->root, .parent = parent, .sibling = parent->child, .link = &parent->child};
    if (arena->sibling)
        arena->sibling->link = &arena->sibling;
    parent->child = arena;
    return arena;
}

static void free_leaf(Arena *arena) {
    for (Deferred *d = arena->deferred; d; d = d->next)
        d->release(d->object);
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    if (arena->link)
        *arena->link = arena->sibling;
    if (arena->sibling)
        arena->sibling->link = arena->link;
    free(arena);
}

void arena_free(Arena *arena) {
    for (Arena *at = arena; at;) {
        while (at->child)
            at = at->child;
        Arena *up = at == arena ? NULL : at->parent;
        free_leaf(at);
        at = up;
    }
}

void arena_defer(Arena *arena, void (*release)(void *), void *object) {
    // If the record cannot be allocated, the object must still be released.
    jmp_buf trap;
    jmp_buf *outer = arena_set_trap(arena, &trap);
    if (setjmp(trap)) {
        arena_set_trap(arena, outer);
        release(object);
        arena_out_of_memory(arena);
    }
    Deferred *record = arena_raw(arena, 1, sizeof *record);
    arena_set_trap(arena, outer);
    *record = (Deferred){arena->deferred, release, object};
    arena->deferred = record;
}

static char *add_block(Arena *arena, size_t size) {
    ArenaBlock *block = reallocate(arena, NULL, sizeof *block + size);
    *block = (ArenaBlock){arena->blocks, &arena->blocks};
    if (block->next)
        block->next->link = &block->next;
    arena->blocks = block;
    return (char *)(block + 1);
}

static void refill(Arena *arena, size_t room) {
    size_t size = arena->block_size ? arena->block_size : FIRST_BLOCK;
    while (size < room)
        size *= 2;
    arena->next = add_block(arena, size);
    arena->end = arena->next + size;
    arena->block_size = size < LARGEST_BLOCK ? 2 * size : size;
    ASAN_POISON_MEMORY_REGION(arena->next, size);
}

void *arena_raw(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        arena_out_of_memory(arena);
    if (bytes >= OWN_BLOCK)
        return add_block(arena, bytes);
    size_t room = ((bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1)) + GAP;
    if (!arena->next || (size_t)(arena->end - arena->next) < room)
        refill(arena, room);
    char *memory = arena->next;
    arena->next += room;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void *arena_zeroed(Arena *arena, size_t count, size_t size) {
    void *memory = arena_raw(arena, count, size);
    return memset(memory, 0, count * size);
}

void *arena_copy(Arena *arena, const void *from, size_t count, size_t size) {
    void *memory = arena_raw(arena, count, size);
    return count ? memcpy(memory, from, count * size) : memory;
}

void *arena_grow(Arena *arena, void *old, size_t old_bytes, size_t new_bytes) {
    if (old && new_bytes <= old_bytes)
        return old;
    if (old_bytes < OWN_BLOCK || !old) {
        void *memory = arena_raw(arena, new_bytes, 1);
        return old ? memcpy(memory, old, old_bytes) : memory;
    }
    if (new_bytes > PTRDIFF_MAX / 2)
        arena_out_of_memory(arena);
    ArenaBlock *block = reallocate(arena, (ArenaBlock *)old - 1, sizeof *block + new_bytes);
    *block->link = block;
    if (block->next)
        block->next->link = &block->next;
    return block + 1;
}

char *arena_strndup(Arena *arena, const char *text, size_t length) {
    char *copy = arena_raw(arena, length + 1, 1);
    if (length)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

char *arena_printf(Arena *arena, const char *format, ...) {
    char small[256];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(small, sizeof small, format, args);
    va_end(args);
    if (length < (int)sizeof small)
        return arena_strndup(arena, small, length < 0 ? 0 : (size_t)length);
    char *text = arena_raw(arena, (size_t)length + 1, 1);
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}
