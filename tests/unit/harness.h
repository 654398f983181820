// What the Criterion tests share. Tests run in the repository's root, one process each. Everything
// returned lives until the test ends.
#pragma once

#include "ir/module.h"

#include <criterion/criterion.h>

// The test's context, made on first use.
Context *test_context(void);
// Its diagnostics so far, as the command would print them.
const char *test_diagnostics(void);
void test_option(const char *name, const char *value);

// Read a graph in any format, and fail the test if that fails.
Module *test_load(const char *text);
Module *test_load_file(const char *path);
Status test_try_load(const char *text, Module **module);

Status test_run(Module *module, const char *passes);
// The graph's FX listing, with marks lowered.
const char *test_listing(const Graph *g);
NodeId test_node(const Graph *g, const char *name); // fails the test if there is none

#define assert_contains(text, part)                                                                \
    cr_assert(strstr(text, part) != NULL, "expected \"%s\" in:\n%s", part, text)
#define assert_lacks(text, part)                                                                   \
    cr_assert(strstr(text, part) == NULL, "did not expect \"%s\" in:\n%s", part, text)
