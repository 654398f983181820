// The structural diff, and the cuts that reduce makes.
#include "check/diff.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "tests/unit/harness.h"
#include "tools/graphopt/reduce/cut.h"

#define DUMPS "testdata/dumps/torch-2.16/"

static GraphDiff diff_of(const Module *a, const Module *b) {
    return graph_diff(test_context()->arena, a->main, b->main);
}

static Module *with_body(const char *body) {
    return test_load(
        arena_printf(test_context()->arena, "def forward(self, x: \"f32[4][1]cpu\"):\n%s", body));
}

Test(diff, names_and_the_order_of_pure_nodes_do_not_count) {
    GraphDiff diff = diff_of(with_body("a = torch.ops.aten.sin.default(x)\n"
                                       "b = torch.ops.aten.cos.default(x)\nreturn (a, b)"),
                             with_body("a = torch.ops.aten.cos.default(x)\n"
                                       "c = torch.ops.aten.sin.default(x)\nreturn (c, a)"));
    cr_assert_not(diff_found(&diff));
}

Test(diff, a_read_that_passes_a_write_has_moved) {
    GraphDiff diff = diff_of(with_body("a = torch.ops.aten.sin.default(x)\n"
                                       "b = torch.ops.aten.add_.Tensor(x, 1)\nreturn (a,)"),
                             with_body("b = torch.ops.aten.add_.Tensor(x, 1)\n"
                                       "a = torch.ops.aten.sin.default(x)\nreturn (a,)"));
    cr_assert(diff.moved == 1 && !diff.edited);
}

Test(diff, forms_of_one_graph_are_the_same) {
    static const char *const pairs[][2] = {
        {DUMPS "branch.joint.txt", DUMPS "branch.code.txt"},
        {DUMPS "gate.joint.txt", DUMPS "gate.nodes.txt"},
        {DUMPS "dynamic.joint.txt", DUMPS "dynamic.code.txt"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        GraphDiff diff = diff_of(test_load_file(pairs[i][0]), test_load_file(pairs[i][1]));
        cr_assert_not(diff_found(&diff), "%s", pairs[i][1]);
    }
}

Test(diff, one_changed_op_in_a_model_is_one_change) {
    const Graph *g = test_load_file("testdata/models/gpt.json")->main;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n += 13) {
        if (!op_has(g->nodes[n].op, OP_POINTWISE))
            continue;
        Graph *other = graph_clone(g);
        other->nodes[n].op = op_get(g->ctx, "aten.atan2.default");
        GraphDiff diff = graph_diff(other->arena, g, other);
        cr_assert_eq(diff.edited + diff.added + diff.removed + diff.moved, 1, "%s",
                     g->nodes[n].name);
        graph_free(other);
    }
}

Test(reduce, every_cut_leaves_a_well_formed_graph) {
    static const char *const paths[] = {"testdata/kernels/softmax.json", DUMPS "branch.joint.txt",
                                        DUMPS "effects.joint.txt", DUMPS "dynamic.joint.txt",
                                        DUMPS "gate.pt2"};
    Arena *arena = test_context()->arena;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const Module *module = test_load_file(paths[i]);
        for (CutKind cut = 0; cut < CUT_KINDS; cut++) {
            U32Vec items = cut_candidates(arena, module->main, cut);
            for (uint32_t run = 1; run < 6; run += 2)
                for (uint32_t start = 0; start + run <= items.count; start++) {
                    Graph *g = cut_apply(arena, module->main, cut, items.items + start, run);
                    cr_assert(module_verify(module_around(module, g)), "%s", test_diagnostics());
                }
        }
    }
}
