// The directives of a case, and how its patterns match.
#include "tools/graphopt/test/patterns.h"
#include "tests/unit/harness.h"

static const char output[] = "forward:\n  a = sin(x)\n  b =   cos(a)\n  c = cos(b)\n"
                             "backward:\n  d = mul(a, a, [[c]])\n";

static Status parse(const char *directives, Case *c) {
    Context *ctx = test_context();
    const char *text = arena_printf(ctx->arena, "# RUN:\n%s", directives);
    return case_parse(ctx->arena, &ctx->diags, "a.case", (Bytes){text, strlen(text)}, c);
}

// Why it does not match; empty if it does.
static const char *mismatch(const char *directives) {
    Case c;
    cr_assert_eq(parse(directives, &c), STATUS_OK, "%s", test_diagnostics());
    Buf failure = {.arena = test_context()->arena};
    bool matched = patterns_match(failure.arena, &c, output, &failure);
    cr_assert_eq(matched, !failure.size);
    return buf_text(&failure);
}

Test(patterns, those_that_match) {
    static const char *const cases[] = {
        "# CHECK: sin\n# CHECK-SAME: (x)\n# CHECK-NEXT: b = cos\n# CHECK-NOT: sin",
        "# CHECK-COUNT-2: cos(\n# CHECK-NOT: cos",
        "# CHECK-DAG: mul\n# CHECK-DAG: cos\n# CHECK-DAG: cos",
        "# CHECK: {{^ [a-c]}} = {{sin|cos}}(x){{$}}",
        "# CHECK: [[A:[a-z]+]] = {{(s)(i)}}n([[X:.]])\n# CHECK: cos([[A]])\n# CHECK-NOT: [[X]]",
        "# CHECK: {{(m)ul}}([[A:[a-z]]], [[A]], [[c]])",
        "# CHECK-LABEL: forward:\n# CHECK-NEXT: sin\n# CHECK-NOT: mul\n# CHECK-LABEL: backward:",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_assert_str_empty(mismatch(cases[i]), "%s", cases[i]);
}

Test(patterns, those_that_do_not) {
    static const char *const cases[][2] = {
        {"# CHECK: cos\n# CHECK: sin", "a.case:3: CHECK has no match from line 3"},
        {"# CHECK: sin\n# CHECK-NEXT: c =", "CHECK-NEXT does not match line 3"},
        {"# CHECK: sin\n# CHECK-SAME: cos", "CHECK-SAME does not match"},
        {"# CHECK: sin\n# CHECK-NOT: cos\n# CHECK: mul", "CHECK-NOT matches on line 3"},
        {"# CHECK-COUNT-3: cos", "has only 2"},
        {"# CHECK-DAG: sin\n# CHECK-DAG: sin", "CHECK-DAG has no match"},
        {"# CHECK: [[B:[a-z]]] = cos\n# CHECK: mul([[B]]", "CHECK has no match"},
        {"# CHECK: [[B]]", "no earlier line sets the variable B"},
        {"# CHECK-NOT: {{[}}", "bad regular expression"},
        {"# CHECK: mul\n# CHECK-LABEL: backward:", "a.case:2: CHECK has no match"},
        {"# CHECK-LABEL: backward:\n# CHECK-LABEL: forward:", "CHECK-LABEL has no match"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(mismatch(cases[i][0]), cases[i][1]);
}

Test(patterns, malformed_directives) {
    static const char *const cases[] = {
        "# CHECK-NEXT: a",     "# CHECK-NXT: a", "# CHECK:",         "# CHECK: {{a", "# STATUS: 7",
        "# BOUND: few clones", "# ERROR: Oh no", "# ERRORS: syntax", "# RUN: 'a",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Case c;
        cr_assert_eq(parse(cases[i], &c), STATUS_BAD_INPUT, "%s", cases[i]);
        cr_assert_eq(VEC_LAST(test_context()->diags.list).place.line, 2);
    }
}
