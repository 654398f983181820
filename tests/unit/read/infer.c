// Inference is checked against PyTorch's own annotations: they are removed, and must come back.
#include "tests/unit/read/support.h"

#include "shape/infer.h"

#include <glob.h>

typedef struct Score {
    uint32_t tensors, typed, strided;
} Score;

static void strip_and_compare(Module *module, const char *path, Score *score) {
    Context *ctx = module->ctx;
    Graph *g = (Graph *)module->main;
    Node *before = NEW_COPY(ctx->arena, Node, g->nodes, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        if (g->nodes[n].op->code != OP_ATTR)
            g->nodes[n].type = type_of_kind(ctx, TYPE_UNKNOWN);
    infer_module(module, NOWHERE);
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        const Type *want = before[n].type, *got = g->nodes[n].type;
        score->tensors += type_is_tensor(want);
        if (!type_is_tensor(want) || got->kind == TYPE_UNKNOWN)
            continue;
        score->typed++;
        score->strided += got->strides != NULL;
        bool right = got->strides && type_numel(ctx, want) != 0
                         ? type_same_layout(got, want)
                         : type_same_sizes(got, want) && got->dtype == want->dtype;
        cr_assert(right, "%s:%u: inferred %s", path, before[n].line,
                  type_of(module, before[n].name));
        if (want->offset != DIM_UNKNOWN && got->offset != DIM_UNKNOWN)
            cr_assert_eq(got->offset, want->offset, "%s: offset of %s", path, before[n].name);
    }
}

static Score score_of(const char *pattern) {
    Score score = {0};
    glob_t files;
    cr_assert_eq(glob(pattern, 0, NULL, &files), 0);
    for (size_t f = 0; f < files.gl_pathc; f++)
        strip_and_compare(test_load_file(files.gl_pathv[f]), files.gl_pathv[f], &score);
    globfree(&files);
    return score;
}

Test(infer, models) {
    Score score = score_of("testdata/dumps/torch-*/gate.[jp][ot]*");
    cr_assert(score.tensors > 60 && score.strided == score.tensors);
    score = score_of("testdata/dumps/torch-*/vision.joint.txt");
    cr_assert(score.typed == score.tensors && score.strided > score.tensors * 9 / 10,
              "%u and %u of %u", score.typed, score.strided, score.tensors);
}

Test(infer, operators) {
    Score score = score_of("testdata/dumps/torch-*/operators.txt");
    cr_assert(score.typed == score.tensors && score.strided == score.tensors, "%u and %u of %u",
              score.typed, score.strided, score.tensors);
}

static const char *const strideless =
    "def forward(self, x: \"f32[4, 6]\", y: \"f32[4, 6]\"):\n"
    "  t: \"f32[6, 4]\" = torch.ops.aten.permute.default(x, [1, 0])\n"
    "  e: \"f32[6, 4]\" = torch.ops.aten.exp.default(t)\n"
    "  row: \"f32[4]\" = torch.ops.aten.select.int(e, 0, 2)\n"
    "  c: \"f32[4, 6]\" = torch.ops.aten.clone.default(y, memory_format = "
    "torch.contiguous_format)\n"
    "  u: \"f32[4, 6]\" = torch.ops.demo.f.default(c)\n"
    "  z: \"f32[2]\" = torch.ops.aten.zeros.default([2], device = device(type='cuda', index=0))\n"
    "  return (row, u, z)\n";

Test(infer, strides_follow_from_assumed_inputs) {
    Module *module = test_load(strideless);
    assert_text(type_of(module, "e"), "f32[6, 4][1, 6]cuda:0");
    cr_assert_eq(module->main->nodes[test_node(module->main, "row")].type->offset, 2);
    cr_assert(module->main->nodes[3].flags & NODE_INFERRED);
    assert_text(type_of(module, "y"), "f32[4, 6]cuda:0"); // or the clone would not be there
    assert_text(type_of(module, "u"), "f32[4, 6]");
    assert_contains(test_diagnostics(), "no strides for x: assuming contiguous");
    assert_contains(test_diagnostics(), "no device for x and 1 other input: assuming cuda:0");
}

Test(infer, assumptions_can_be_overridden) {
    test_option("input-strides", "unknown");
    test_option("input-device", "cuda:1");
    Module *module = test_load(strideless);
    assert_text(type_of(module, "e"), "f32[6, 4]cuda:1");
    assert_text(type_of(module, "c"), "f32[4, 6][6, 1]cuda:1");
    assert_lacks(test_diagnostics(), "assuming");
}

Test(infer, types_follow_from_given_inputs) {
    Module *untyped = test_load_file(DUMPS "gate.code.txt");
    assert_text(type_of(untyped, "addmm"), "?");
    assert_contains(test_diagnostics(), "[missing-types]");
    test_option("input-type", "primals_1=f32[6, 4]");
    test_option("input-type", "primals_2=f32[6]");
    test_option("input-type", "primals_3=f32[2, 4]");
    test_option("input-type", "tangents_1=f32[]");
    assert_text(strstr(test_listing(test_load_file(DUMPS "gate.code.txt")->main), "def "),
                strstr(test_listing(test_load_file(DUMPS "gate.joint.txt")->main), "def "));
}

Test(infer, tuples_include_unused_results) {
    Module *module = test_load("def forward(self, x: \"bf16[4, 6][6, 1]cpu\"):\n"
                               "  m = torch.ops.aten.max.dim(x, 1)\n"
                               "  s = torch.ops.aten.split.Tensor(x, 4, 1)\n"
                               "  last = s[1]\n  return last\n");
    const Type *pair = module->main->nodes[1].type;
    cr_assert(pair->count == 2 && pair->items[1]->dtype == dtype_named("int64"));
    assert_text(type_of(module, "last"), "bf16[4, 2][6, 1]cpu");
}

Test(infer, annotations_outrank_rules) {
    Module *module =
        test_load("def forward(self, x: \"f32[4, 6][6, 1]cpu\"):\n"
                  "  m = torch.ops.aten.max.dim(x, 1)\n"
                  "  a: \"i8[7, 2]\" = m[0]\n  b: \"f32[]\" = m[5]\n  return (a, b)\n");
    assert_text(type_of(module, "a"), "i8[7, 2]cpu");
    const Type *results = module->main->nodes[1].type;
    cr_assert(results->count == 6 && results->items[1]->kind == TYPE_UNKNOWN);
}

Test(infer, absurd_arguments_give_no_type) {
    Module *module = test_load("def forward(self, x: \"b8[1000000000000][1]cpu\"):\n"
                               "  a = torch.ops.aten.unbind.int(x)\n"
                               "  b = torch.ops.aten.full.default([-3], 1)\n"
                               "  c = torch.ops.aten.repeat.default(x, [1000000000000])\n"
                               "  d = torch.ops.aten.sum.dim_IntList(x, [9])\n  return x\n");
    for (NodeId n = 1; n <= 4; n++)
        cr_assert_eq(module->main->nodes[n].type->kind, TYPE_UNKNOWN, "node %u", n);
}
