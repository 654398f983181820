#include "tests/unit/harness.h"

static Dim dim(const char *text) {
    return dim_parse(test_context(), text, strlen(text));
}

Test(dims, equal_expressions_are_one_handle) {
    static const char *const pairs[][2] = {
        {"s0*(s1 + 1)", "s1*s0 + s0"},
        {"(s0 + 1)**2 - 1", "s0*s0 + 2*s0"},
        {"(768*s0*s1)//(s1*12)", "64*s0"},
        {"(s0*s1 + s0)//(s1 + 1)", "s0"},
        {"(4*s0 + 6)//4", "s0 + 1"},
        {"Mod(4*s0 + 6, 4)", "2"},
        {"Max(1, s0)", "s0"},
        {"Min(u0, s0)", "Min(s0, u0)"},
        {"-7//2", "-4"},
        {"Mul(Integer(2), Symbol('s0', positive=True, integer=True))", "2*s0"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        cr_expect(dim_same(dim(pairs[i][0]), dim(pairs[i][1])), "%s", pairs[i][0]);
    cr_assert_neq(dim("2*(s0//2)"), dim("s0"));
}

Test(dims, order_is_claimed_only_when_it_always_holds) {
    Context *ctx = test_context();
    cr_assert(dim_le(ctx, dim("s1"), dim("s0*s1")));
    cr_assert(dim_lt(ctx, 0, dim("s0 + s0//2")));
    cr_assert_not(dim_lt(ctx, dim("s1"), dim("s0*s1")));
    cr_assert_not(dim_le(ctx, dim("s0"), dim("s1")));
    cr_assert_not(dim_le(ctx, 0, dim("u0")));
    cr_assert_not(dim_le(ctx, DIM_UNKNOWN, DIM_UNKNOWN));
}

Test(dims, what_is_malformed_or_too_large_is_unknown) {
    static const char *const texts[] = {
        "", "s0 +", "(s0", "s0 s1", "1//0", "4294967296*4294967296", "(s0+s1+s2+s3)**12", "s0\"",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        cr_expect_eq(dim(texts[i]), DIM_UNKNOWN, "%s", texts[i]);
}

Test(dims, hints_evaluate_and_saturate) {
    Context *ctx = test_context();
    symbol_get(ctx, intern(ctx, "s0"))->hint = 10;
    cr_assert_eq(dim_hint(ctx, dim("CeilToInt(IntTrueDiv(s0, 3)) + Mod(s0, 4)*s1")), 4 + 2 * 4096);
    cr_assert_eq(dim_hint(ctx, dim("s1**6")), INT64_MAX);
}

Test(dims, printing_keeps_the_spelling_and_the_canonical_form_does_not) {
    Buf spelt = {.arena = test_context()->arena}, canonical = spelt;
    Dim d = dim("s9*(s1 - 2) + 3");
    dim_print(&spelt, test_context(), d);
    dim_print_canonical(&canonical, test_context(), d);
    cr_assert_str_eq(buf_text(&spelt), "s9*(s1 - 2) + 3");
    cr_assert_str_eq(buf_text(&canonical), "s1*s9 - 2*s9 + 3");
}
