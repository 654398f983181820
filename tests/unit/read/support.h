// What the reader's tests share.
#pragma once

#include "read/read.h"
#include "tests/unit/harness.h"

#define DUMPS "testdata/dumps/torch-2.16/"

const char *file_text(const char *path);
__attribute__((format(printf, 1, 2))) const char *text_of(const char *format, ...);
const char *replaced(const char *text, const char *from, const char *to);
// Each line after `format`, which may print the line's number with up to two %d.
const char *prefixed(const char *text, const char *format);

Input open_bytes(Bytes bytes);
Module *load_graph(const Input *input, uint32_t index);
const char *listing_of(const char *text);
const char *error_of(const char *text); // the diagnostics of a load that must fail
const char *type_of(const Module *module, const char *node);

#define assert_text(actual, expected) cr_assert_str_eq(actual, expected)
