// What the CUDA writer plans and refuses. tests/python/test_cuda*.py build and run its output.
#include "tests/unit/harness.h"
#include "write/cuda/text.h"
#include "write/emit.h"

#define F32 "\"f32[64][1]cuda:0\""
#define ATEN " = torch.ops.aten."

static OutputFiles files;

static Status emit(Module *module) {
    files = (OutputFiles){.arena = test_context()->arena};
    return emit_cuda.emit(module, &files);
}

static const char *file(uint32_t index) {
    return buf_text(&files.list.items[index]->contents);
}

static int64_t figure(const Module *module, const char *name) {
    return value_int(dict_get(dict_get(&module->figures, "cuda"), name), -1);
}

static const char joint[] = "def forward(self, primals_1: " F32 ", tangents_1: " F32 "):\n"
                            "    a: " F32 ATEN "cumsum.default(primals_1, 0)\n"
                            "    b: " F32 " = torch.ops.my.first.default(a)\n"
                            "    y: " F32 ATEN "mul.Tensor(b, b)\n"
                            "    c: " F32 ATEN "mul.Tensor(tangents_1, b)\n"
                            "    d: " F32 ATEN "sin.default(c)\n"
                            "    e: " F32 ATEN "cos.default(d)\n"
                            "    return [y, e]\n";

Test(stubs, the_backward_reuses_saved_memory) {
    Module *module = test_load(joint);
    cr_assert_eq(test_run(module, "partition"), STATUS_OK);
    cr_assert_eq(emit(module), STATUS_OK, "%s", test_diagnostics());
    cr_assert_eq(files.list.count, 2);
    cr_assert_str_eq(files.list.items[0]->name, "graph.c");
    cr_assert_str_eq(files.list.items[1]->name, "graph.h");
    assert_contains(file(1), "graphopt_callback my_first;");
    assert_contains(file(1), "float *grad_primals_1;");
    cr_assert_eq(figure(module, "workspace_bytes"), 2 * 256);
    cr_assert_eq(figure(module, "callbacks"), 6);

    test_option("cuda-retain-saved", "true");
    cr_assert_eq(emit(module), STATUS_OK);
    cr_assert_eq(figure(module, "workspace_bytes"), 3 * 256);
    assert_lacks(file(0), "used them up");
}

Test(stubs, views_are_pointers_and_only_copies_move) {
    Module *module = test_load("def forward(self, x: " F32 "):\n"
                               "    part: \"f32[8][2]cuda:0\"" ATEN "slice.Tensor(x, 0, 4, 20, 2)\n"
                               "    own: \"f32[8][1]cuda:0\"" ATEN "clone.default(part)\n"
                               "    ones: \"f32[8][1]cuda:0\"" ATEN "ones_like.default(own)\n"
                               "    return (part, own, ones)\n");
    cr_assert_eq(emit(module), STATUS_OK, "%s", test_diagnostics());
    assert_contains(file(0), "char *const part = (char *)in->x + 16;");
    assert_contains(file(0), "out->output_0 = ");
    cr_assert_eq(figure(module, "copies"), 1);
    cr_assert_eq(figure(module, "fills"), 1);
    cr_assert_eq(figure(module, "callbacks"), 0);
    cr_assert_eq(figure(module, "workspace_bytes"), 0);
}

Test(stubs, a_size_that_depends_on_data_is_refused) {
    Module *module = test_load("def forward(self, x: " F32 "):\n"
                               "    at: \"i64[u0, 1][1, u0]cuda:0\"" ATEN "nonzero.default(x)\n"
                               "    return (at,)\n");
    cr_assert_eq(emit(module), STATUS_FINDING);
    assert_contains(test_diagnostics(), "u0 depends on data");
}

Test(stubs, the_name_must_be_an_identifier) {
    test_option("cuda-name", "../x");
    cr_assert_eq(emit(test_load(joint)), STATUS_BAD_INPUT);
    cr_assert_eq(files.list.count, 0);
}

Test(stubs, a_kernel_that_is_not_compiled_is_a_callback) {
    cr_assert_eq(emit(test_load_file("testdata/kernels/softmax.json")), STATUS_OK);
    assert_contains(file(1), "graphopt_callback triton_softmax_backward;");
    assert_contains(test_diagnostics(), "[cuda-uncompiled-kernel]");
}

Test(stubs, names_strings_and_comments_are_closed) {
    Arena *arena = test_context()->arena;
    CNames names = {test_context(), arena, "graph"};
    cr_assert_str_eq(c_name(&names, "a.b"), "a_b");
    cr_assert_str_eq(c_name(&names, "a-b"), "a_b_2");
    cr_assert_str_eq(c_name(&names, "class"), "v_class");
    cr_assert_str_eq(c_name(&names, "9lives"), "v_9lives");
    cr_assert_str_eq(c_string(arena, "\"\\\n?\0011"), "\"\\\"\\\\\\n\\?\\0011\"");
    cr_assert_str_eq(c_comment(arena, "a*/b/*\n"), "a* /b/ * ");
}
