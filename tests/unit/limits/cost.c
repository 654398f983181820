#include "target/cost.h"

#include "tests/unit/harness.h"

// The expected counts are FlopCounterMode's.
static const char *const kernels =
    "def forward(self, a: \"bf16[4, 8][8, 1]cpu\", b: \"bf16[8, 16][16, 1]cpu\", "
    "bias: \"bf16[16][1]cpu\", x: \"f32[2, 4, 10, 10][400, 100, 10, 1]cpu\", "
    "w: \"f32[6, 2, 3, 3][18, 9, 3, 1]cpu\", q: \"bf16[2, 4, 16, 8][512, 128, 8, 1]cpu\", "
    "k: \"bf16[2, 4, 32, 8][1024, 256, 8, 1]cpu\"):\n"
    "    mm: \"bf16[4, 16][16, 1]cpu\" = torch.ops.aten.mm.default(a, b)\n"
    "    addmm: \"bf16[4, 16][16, 1]cpu\" = torch.ops.aten.addmm.default(bias, a, b)\n"
    "    rows: \"bf16[4, 16][0, 1]cpu\" = torch.ops.aten.expand.default(bias, [4, 16])\n"
    "    add: \"bf16[4, 16][16, 1]cpu\" = torch.ops.aten.add.Tensor(mm, rows)\n"
    "    conv: \"f32[2, 6, 8, 8][384, 64, 8, 1]cpu\" = torch.ops.aten.convolution.default(x, w, "
    "None, [1, 1], [0, 0], [1, 1], False, [0, 0], 2)\n"
    "    up: \"f32[2, 4, 10, 10][400, 100, 10, 1]cpu\" = torch.ops.aten.convolution.default(conv, "
    "w, None, [1, 1], [0, 0], [1, 1], True, [0, 0], 2)\n"
    "    grads = torch.ops.aten.convolution_backward.default(conv, x, w, [0], [1, 1], [0, 0], "
    "[1, 1], False, [0, 0], 2, [True, True, False])\n"
    "    attention = torch.ops.aten._scaled_dot_product_flash_attention.default(q, k, k)\n"
    "    own: \"bf16[4, 16][16, 1]cpu\" = torch.ops.mylib.rope.default(mm)\n"
    "    return (addmm, add, up, grads, attention, own)\n";

Test(cost, counts_flops_as_pytorch_does) {
    const Graph *g = test_load(kernels)->main;
    cr_assert_eq(node_flops(g, test_node(g, "mm")), 1024);
    cr_assert_eq(node_flops(g, test_node(g, "addmm")), 1024);
    cr_assert_eq(node_flops(g, test_node(g, "add")), 0);
    cr_assert_eq(node_flops(g, test_node(g, "conv")), 27648);
    cr_assert_eq(node_flops(g, test_node(g, "up")), 27648);
    cr_assert_eq(node_flops(g, test_node(g, "grads")), 27648 + 55296);
    cr_assert_eq(node_flops(g, test_node(g, "attention")), 131072);
}

Test(cost, counts_grouped_packed_and_recurrent_products) {
    const Graph *g =
        test_load(
            "def forward(self, rows: \"bf16[32, 16]\", stack: \"bf16[4, 16, 8]\", "
            "groups: \"bf16[4, 32, 16]\", columns: \"bf16[16, 24]\", ends: \"i32[4]\", "
            "s: \"f32[32]\", packed: \"i8[24, 16]\", steps: \"f32[5, 2, 16]\", "
            "wi: \"f32[32, 16]\", wh: \"f32[32, 8]\"):\n"
            "    by_rows = torch.ops.aten._grouped_mm.default(rows, stack, ends)\n"
            "    by_columns = torch.ops.aten._grouped_mm.default(groups, columns, ends)\n"
            "    by_depth = torch.ops.aten._grouped_mm.default(rows, columns, ends)\n"
            "    scaled = torch.ops.aten._scaled_grouped_mm.default(groups, stack, s, s)\n"
            "    each = torch.ops.aten._foreach_mm.default([rows, rows], [columns, columns])\n"
            "    quantized: \"bf16[32, 24]\" = "
            "torch.ops.aten._weight_int8pack_mm.default(rows, packed, s)\n"
            "    lstm = torch.ops.aten.mkldnn_rnn_layer.default(steps, wi, wh, s, s, s, s, "
            "False, [], 2, 8, 1, True, False, False, True)\n"
            "    return ()\n")
            ->main;
    cr_assert_eq(node_flops(g, test_node(g, "by_rows")), 2L * 32 * 16 * 8);
    cr_assert_eq(node_flops(g, test_node(g, "by_columns")), 2L * 32 * 16 * 24);
    cr_assert_eq(node_flops(g, test_node(g, "by_depth")), 2L * 32 * 16 * 24);
    cr_assert_eq(node_flops(g, test_node(g, "scaled")), 2L * 4 * 32 * 16 * 8);
    cr_assert_eq(node_flops(g, test_node(g, "each")), 2L * 2 * 32 * 16 * 24);
    cr_assert_eq(node_flops(g, test_node(g, "quantized")), 2L * 32 * 16 * 24);
    cr_assert_eq(node_flops(g, test_node(g, "lstm")), 2L * 5 * 2 * 32 * (16 + 8));
}

Test(cost, views_move_nothing_and_an_expansion_is_read_once) {
    const Graph *g = test_load(kernels)->main;
    cr_assert_eq(node_traffic(g, test_node(g, "rows")), 0);
    cr_assert_eq(node_traffic(g, test_node(g, "add")), 128 + 32 + 128);
}

static CostModel read_model(void) {
    CostModel model;
    cr_assert_eq(cost_model_read(test_context(), test_context()->arena, &model), STATUS_OK);
    return model;
}

Test(cost, time_is_the_longer_of_arithmetic_and_traffic) {
    const Graph *g = test_load(kernels)->main;
    test_option("device-tflops", "1e-9");
    test_option("device-bandwidth", "576");
    CostModel model = read_model();
    cr_assert_float_eq(cost_seconds(&model, g, test_node(g, "mm")), 1.024, 1e-9);
    cr_assert_float_eq(cost_seconds(&model, g, test_node(g, "add")), 0.5, 1e-9);
}

Test(cost, attention_and_thin_convolutions_are_slower_than_products) {
    const Graph *g = test_load(kernels)->main;
    const Graph *stem =
        test_load("def forward(self, x: \"bf16[1, 3, 8, 8]\", w: \"bf16[8, 3, 1, 1]\"):\n"
                  "    conv: \"bf16[1, 8, 8, 8]\" = torch.ops.aten.convolution.default(x, w, "
                  "None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1)\n"
                  "    return (conv,)\n")
            ->main;
    CostModel model = {.device = {.flops = 3072, .wide_flops = 96, .bandwidth = 1e9}};
    cr_assert_float_eq(cost_seconds(&model, g, test_node(g, "mm")), 1.0 / 3, 1e-9);
    cr_assert_float_eq(cost_seconds(&model, g, test_node(g, "attention")), 128, 1e-9);
    cr_assert_float_eq(cost_seconds(&model, stem, test_node(stem, "conv")), 32, 1e-9);
}

Test(cost, a_declared_op_has_the_cost_it_was_given) {
    const Graph *g = test_load(kernels)->main;
    NodeId own = test_node(g, "own");
    test_option("recomputable", "mylib::rope:2GFLOP");
    CostModel model = read_model();
    cr_assert_eq(cost_flops(&model, g, own), 2000000000);
    cr_assert_null(cost_declared(&model, g, test_node(g, "mm")));
    test_option("recomputable", "torch.ops.mylib.rope.default:40us");
    model = read_model();
    cr_assert_float_eq(cost_seconds(&model, g, own), 40e-6, 1e-12);
}

Test(cost, a_malformed_declaration_is_refused) {
    static const char *const malformed[] = {"rope:", "rope:12", ":1us", "rope:-1us", "rope:nans"};
    Context *ctx = test_context();
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        CostModel model;
        ctx->options.settings.count = 0;
        test_option("recomputable", malformed[i]);
        cr_assert_eq(cost_model_read(ctx, ctx->arena, &model), STATUS_BAD_INPUT, "%s",
                     malformed[i]);
    }
}
