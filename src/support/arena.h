// Region allocation. Arenas form a tree, and freeing one frees all below it.
//
// No allocation returns NULL. When memory runs out, control jumps to the trap that the public API
// or the command has set, and whatever was in flight is freed with the root. Code that holds
// anything else (a FILE, a cJSON tree) across an allocation registers it with arena_defer.
#pragma once

#include <setjmp.h>
#include <stddef.h>

typedef struct Arena Arena;

// A new tree, or NULL if there is no memory for it.
Arena *arena_root(void);
// Sets where the tree jumps when an allocation fails, and returns the previous trap.
jmp_buf *arena_set_trap(Arena *arena, jmp_buf *trap);
// Makes the tree's `count`th allocation from now fail, to test that path. 0 turns it off.
void arena_fail_after(Arena *arena, size_t count);
_Noreturn void arena_out_of_memory(Arena *arena);

Arena *arena_new(Arena *parent);
void arena_free(Arena *arena);
// Calls `release(object)` when the arena is freed.
void arena_defer(Arena *arena, void (*release)(void *), void *object);

#define RETURNS_MEMORY __attribute__((returns_nonnull))
RETURNS_MEMORY void *arena_zeroed(Arena *arena, size_t count, size_t size);
RETURNS_MEMORY void *arena_raw(Arena *arena, size_t count, size_t size);
RETURNS_MEMORY void *arena_copy(Arena *arena, const void *from, size_t count, size_t size);
// Like realloc. `old` came from this arena with `old_bytes`, and must not be used afterwards.
RETURNS_MEMORY void *arena_grow(Arena *arena, void *old, size_t old_bytes, size_t new_bytes);
RETURNS_MEMORY char *arena_strndup(Arena *arena, const char *text, size_t length);
RETURNS_MEMORY __attribute__((format(printf, 2, 3))) char *arena_printf(Arena *arena,
                                                                        const char *format, ...);

#define NEW(arena, T, count) ((T *)arena_zeroed(arena, count, sizeof(T)))
#define NEW_RAW(arena, T, count) ((T *)arena_raw(arena, count, sizeof(T)))
#define NEW_COPY(arena, T, from, count) ((T *)arena_copy(arena, from, count, sizeof(T)))
