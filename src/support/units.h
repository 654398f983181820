// Numbers as people write and read them, whatever the locale.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Returned by value, so that `format_bytes(n).text` can be a printf argument.
typedef struct Figure {
    char text[32];
} Figure;

Figure format_bytes(int64_t bytes); // "512 B", "1.5 MiB"
// Rounded up, so that as a limit it admits `bytes`.
Figure format_limit(int64_t bytes);
Figure format_count(int64_t count); // "7,932"
Figure format_flops(double flops);  // "1.2 TFLOP"

// Each takes the whole of text[0..length) or fails.
bool parse_int(const char *text, size_t length, int64_t *value);
bool parse_float(const char *text, size_t length, double *value); // also inf, -inf, nan
bool parse_size(const char *text, int64_t *bytes);                // "4096", "512MiB", "1.5 GB"

double clock_seconds(void); // monotonic
