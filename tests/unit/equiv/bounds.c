// What a graph's views show of its symbols, and no more.
#include "shape/bounds.h"
#include "../harness.h"

static Bounds learn(const char *statement) {
    Context *ctx = test_context();
    const char *text = arena_printf(ctx->arena,
                                    "def forward(self, n: \"Sym(s2)\", x: \"f32[s0, s1][s1, "
                                    "1]cpu\"):\n    %s\n    return (y,)\n",
                                    statement);
    return bounds_learn(ctx->arena, test_load(text)->main);
}

static Dim size(const char *text) {
    return dim_parse(test_context(), text, strlen(text));
}

Test(bounds, a_selected_row_exists) {
    Bounds b = learn("y: \"f32[s1][1]cpu\" = torch.ops.aten.select.int(x, 0, 2)");
    cr_assert(bounds_le(&b, 3, size("s0")));
    cr_assert(bounds_le(&b, size("3*s1"), size("s0*s1")));
    cr_assert_eq(bounds_simplify(&b, size("Min(2, s0)*s1 + Max(3, s0)")), size("2*s1 + s0"));
    cr_assert_eq(bounds_simplify(&b, size("Min(4, s0)")), size("Min(4, s0)"));
    cr_assert_not(bounds_le(&b, 4, size("s0")));
    cr_assert_not(bounds_le(&b, 2, size("s1")));
}

Test(bounds, so_does_one_counted_from_the_end) {
    Bounds b = learn("y: \"f32[s0][s1]cpu\" = torch.ops.aten.select.int(x, -1, -4)");
    cr_assert(bounds_le(&b, 4, size("s1")));
    cr_assert_not(bounds_le(&b, 5, size("s1")));
}

Test(bounds, a_slice_that_was_not_cut_short_fits) {
    Bounds b = learn("y: \"f32[s0, s2][s1, 1]cpu\" = torch.ops.aten.slice.Tensor(x, 1, 0, n)");
    cr_assert(bounds_le(&b, size("s2"), size("s1")));
    cr_assert(bounds_le(&b, size("s2"), size("Min(s1, s2)")));
    cr_assert_not(bounds_lt(&b, size("s2"), size("s1")));
    cr_assert_not(bounds_le(&b, size("s1"), size("s2")));
}

Test(bounds, a_slice_that_may_be_cut_short_shows_nothing) {
    Bounds b =
        learn("y: \"f32[s0, Min(8, s1)][s1, 1]cpu\" = torch.ops.aten.slice.Tensor(x, 1, 0, 8)");
    cr_assert_not(bounds_le(&b, 2, size("s1")));
}

Test(bounds, a_row_lies_in_its_matrix_only_if_it_is_known_to_exist) {
    Bounds b = learn("y: \"f32[s1][1]cpu\" = torch.ops.aten.select.int(x, 0, 2)");
    Dim sizes[] = {size("s0"), size("s1")}, strides[] = {size("s1"), 1};
    Layout matrix = {2, 4, sizes, strides, 0}, row = {1, 4, sizes + 1, strides + 1, size("2*s1")};
    cr_assert(bounds_cover(&b, &matrix, &row));
    row.offset = size("3*s1");
    cr_assert_not(bounds_cover(&b, &matrix, &row));
}
