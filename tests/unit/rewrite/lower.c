#include "rewrite/lower.h"
#include "../harness.h"
#include "check/equiv/equiv.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

// A kernel writes one column of an input, and the result is scattered into a new tensor.
static const char column[] =
    "def forward(self, x: \"f32[4, 3][3, 1]cpu\"):\n"
    "    part: \"f32[4][3]cpu\" = torch.ops.aten.select.int(x, 1, 1)\n"
    "    launch = torch.ops.higher_order.triton_kernel_wrapper_functional(kernel_idx = 0, "
    "constant_args_idx = 0, grid = [(1, 1, 1)], tma_descriptor_metadata = {}, "
    "kwargs = {'out': part}, tensors_to_clone = ['out'])\n"
    "    new: \"f32[4][3]cpu\" = launch['out']\n"
    "    whole: \"f32[4, 3][3, 1]cpu\" = torch.ops.aten.select_scatter.default(x, new, 1, 1)\n"
    "    return (whole,)\n";

Test(lower, a_graph_without_marks_is_its_own_lowering) {
    const Graph *g = test_load(column)->main;
    cr_assert_eq(graph_lower(g), g);
}

Test(lower, all_makes_copies_that_keep_strides) {
    const Graph *g = test_load(column)->main, *lowered = graph_lower_all(g);
    cr_assert(graph_verify(lowered), "%s", test_diagnostics());
    const char *text = test_listing(lowered);
    assert_contains(text, "as_strided.default(part, [10], [1], None)");
    assert_contains(text, "as_strided.default(launch_clone, [4], [3], 0)");
    assert_contains(text, "aten.clone.default(x)");
    assert_lacks(text, "functional");
    assert_lacks(text, "scatter");
    cr_assert_eq(equiv_check(g, lowered, NULL), STATUS_OK, "%s", test_diagnostics());
}

Test(lower, all_clones_an_expanded_base_densely) {
    const Graph *g =
        test_load(
            "def forward(self, x: \"f32[2, 3][0, 1]cpu\", v: \"f32[3][1]cpu\"):\n"
            "    y: \"f32[2, 3][3, 1]cpu\" = torch.ops.aten.select_scatter.default(x, v, 0, 1)\n"
            "    return (y,)\n")
            ->main;
    const Graph *lowered = graph_lower_all(g);
    assert_contains(test_listing(lowered), "[3, 1]cpu\" = torch.ops.aten.clone.default(x)");
    cr_assert_eq(equiv_check(g, lowered, NULL), STATUS_OK, "%s", test_diagnostics());
}

Test(lower, new_nodes_name_their_origin_and_repeat_their_names) {
    const Graph *g = test_load(column)->main, *lowered = graph_lower_all(g);
    cr_assert_str_eq(lowered->nodes[test_node(lowered, "whole_view")].detail->origin, "whole");
    cr_assert_str_eq(test_listing(lowered), test_listing(graph_lower_all(g)));
}

Test(lower, a_wrong_mark_is_lowered_as_it_stands) {
    const Graph *g = test_load(column)->main;
    Graph *marked = graph_clone(g);
    graph_set_mark(marked, test_node(g, "whole"), 0, MARK_IN_PLACE);
    assert_contains(test_listing(marked), "return (x,)");
    cr_assert_eq(equiv_check(g, marked, NULL), STATUS_FINDING);
}
