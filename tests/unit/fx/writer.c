// The form of FX output. tests/python/test_fx.py runs it.
#include "tests/unit/harness.h"
#include "write/fx/fx.h"

static const char *written(const Graph *g) {
    Buf out = {.arena = test_context()->arena};
    fx_write_file(&out, g);
    return buf_text(&out);
}

Test(fx, repeats_what_print_readable_wrote) {
    const char *text =
        "class GraphModule(torch.nn.Module):\n"
        "    def forward(self, x: \"bf16[2, 3][1, 2]cuda:1\", d: \"DTensor(f32[4][1]cpu)\"):\n"
        "        # File: model.py:7 in forward, code: y = f(x)\n"
        "        both = torch.ops.aten.max.dim(x, -1, True);  x = None\n"
        "        top: \"bf16[2, 1][1, 1]cuda:1\" = both[0];  both = None\n"
        "\n"
        "        # No stacktrace found for following nodes\n"
        "        low: \"f32[][]cuda:1\" = torch.ops.aten.full.default([], -inf, dtype = "
        "torch.float32, device = device(type='cuda', index=1));  low = None\n"
        "        tail: \"bf16[1, 1][1, 1]cuda:1\" = torch.ops.aten.slice.Tensor(top, 0, 1, "
        "9223372036854775807)\n"
        "        sum_1: \"bf16[1, 1][1, 1]cuda:1\" = torch.ops.aten.add.Tensor(tail, "
        "0.30000000000000004, alpha = 1.0);  tail = None\n"
        "        return (top, sum_1, d, None)\n";
    assert_contains(written(test_load(text)->main), text);
}

Test(fx, reads_back_as_it_was_written) {
    const char *const paths[] = {"testdata/models/gpt.json", "testdata/kernels/gated_mlp.json"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const Graph *g = test_load_file(paths[i])->main, *again = test_load(written(g))->main;
        cr_assert_str_eq(test_listing(again), test_listing(g), "%s", paths[i]);
        cr_assert_eq(again->kind, GRAPH_JOINT);
        cr_assert_eq(again->num_fwd_outputs, g->num_fwd_outputs);
    }
}

Test(fx, renames_nodes_that_would_hide_what_the_text_needs) {
    const char *text =
        written(test_load("{\"format\":\"graphopt\",\"version\":1,\"graphs\":[{\"slot\":\"main\","
                          "\"kind\":\"plain\",\"nodes\":[{\"name\":\"torch\",\"op\":\"input\"},"
                          "{\"name\":\"torch_\",\"op\":\"aten.sin.default\",\"args\":[\"%torch\"]},"
                          "{\"name\":\"output\",\"op\":\"output\",\"args\":[\"%torch_\"]}]}]}")
                    ->main);
    assert_contains(text, "def forward(self, torch__):");
    assert_contains(text, "torch_ = torch.ops.aten.sin.default(torch__);  torch__ = None");
}

Test(fx, writes_in_place_marks_as_mutating_ops) {
    Module *module = test_load_file("testdata/kernels/softmax.json");
    cr_assert_eq(test_run(module, "narrow-writes,reinplace,partition"), STATUS_OK);
    const char *text = written(module->backward);
    assert_contains(text, "torch.ops.higher_order.triton_kernel_wrapper_mutation(");
    assert_lacks(text, "writes = ");
}

Test(fx, a_constant_beside_a_subgraph_reads_back) {
    const char *json =
        "{\"format\":\"graphopt\",\"version\":1,\"types\":[{\"dtype\":\"uint8\",\"sizes\":[3]}],"
        "\"graphs\":[{\"slot\":\"subgraph\",\"name\":\"body\",\"nodes\":[{\"name\":\"o\",\"op\":"
        "\"output\"}]},{\"name\":\"Top\",\"nodes\":["
        "{\"name\":\"c\",\"op\":\"attr\",\"target\":\"c\",\"type\":0,\"data\":\"AQID\"},"
        "{\"name\":\"b\",\"op\":\"attr\",\"target\":\"body\",\"subgraph\":\"body\"},"
        "{\"name\":\"o\",\"op\":\"output\",\"args\":[\"%c\"]}]}]}";
    assert_contains(written(test_load(written(test_load(json)->main))->main), "'AQID'");
}
