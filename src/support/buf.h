// A growing text buffer. Start one with `Buf b = {.arena = arena}`.
#pragma once

#include "support/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <string.h>

typedef struct Buf {
    Arena *arena;
    char *data; // not NUL-terminated: see buf_text
    size_t size, capacity;
} Buf;

void buf_reserve(Buf *buf, size_t more);

static inline void buf_add(Buf *buf, const char *bytes, size_t size) {
    if (buf->capacity - buf->size <= size)
        buf_reserve(buf, size);
    if (size)
        memcpy(buf->data + buf->size, bytes, size);
    buf->size += size;
}

static inline void buf_puts(Buf *buf, const char *text) {
    buf_add(buf, text, strlen(text));
}

static inline void buf_putc(Buf *buf, char c) {
    buf_add(buf, &c, 1);
}

__attribute__((format(printf, 2, 3))) void buf_printf(Buf *buf, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buf_vprintf(Buf *buf, const char *format, va_list args);
void buf_int(Buf *buf, int64_t value);
// As Python's repr prints a float: the fewest digits that read back exactly; inf, -inf, nan.
void buf_float(Buf *buf, double value);
// A quoted JSON string. Bytes that are not UTF-8 become U+FFFD.
void buf_json_string(Buf *buf, const char *text, size_t length);
// Text from the input, with control characters as escapes so that it cannot drive a terminal.
void buf_printable(Buf *buf, const char *text);
// The contents, NUL-terminated. Valid until the next write.
RETURNS_MEMORY const char *buf_text(Buf *buf);
