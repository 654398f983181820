#include "tests/unit/harness.h"

#include "ir/effects.h"

static const Op *op(const char *name) {
    return op_get(test_context(), name);
}

Test(ops, every_schema_of_the_table_parses) {
    static const char *const rows[][2] = {
#define ROW(name, signature, flags, twin) {name, signature},
#include "ir/op_table.def"
#undef ROW
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const Op *row = op(rows[i][0]);
        bool takes_nothing = text_starts(rows[i][1], "()") || text_starts(rows[i][1], "(...)");
        if (!op_has(row, OP_KNOWN) || (!row->n_params && !takes_nothing) ||
            (row->inplace_twin && !op_has(op(row->inplace_twin), OP_MUTATES)))
            cr_assert_fail("%s%s", rows[i][0], rows[i][1]);
    }
}

Test(ops, traits_follow_the_schema_and_the_table) {
    cr_assert(op_has(op("aten._unsafe_view.default"), OP_IS_VIEW));
    cr_assert_not(op_has(op("aten.reshape.default"), OP_IS_VIEW));
    cr_assert_eq(op("aten.view.dtype")->code, OP_VIEW_DTYPE);
    cr_assert_eq(op("aten.clone.out")->code, OP_OTHER);
    cr_assert_eq(op("higher_order.triton_kernel_wrapper_mutation")->code, OP_TRITON_MUTATION);
    cr_assert_str_eq(op("aten.index_put.default")->inplace_twin, "aten.index_put_.default");
    cr_assert(op_has(op("aten._assert_scalar.default"), OP_EFFECT));
    cr_assert(op_has(op("prims.inductor_seeds.default"), OP_RANDOM));
    cr_assert_not(op_has(op("mine.op.default"), OP_KNOWN));
}

Test(ops, a_declared_schema_names_what_is_written) {
    const Op *made =
        op_declare(test_context(),
                   "demo::f(Tensor a, Tensor(a1!)[] b, *, int[2] k=[1, 2], str s='a,b') "
                   "-> (Tensor, Tensor)",
                   0);
    cr_assert_eq(made, op("demo.f.default"));
    cr_assert(op_has(made, OP_MUTATES) && made->n_params == 4 && made->n_results == 2);
    cr_assert(!made->params[0].written && made->params[1].written && made->params[1].is_list);
    cr_assert(made->params[2].keyword_only && made->params[2].default_value.count == 2);
    cr_assert_str_eq(made->params[3].default_value.text, "a,b");
    cr_assert_null(op_declare(test_context(), "demo::g(Tensor a", 0));
    cr_assert_null(op_declare(test_context(), "g(Tensor a) -> ()", 0));
    cr_assert_null(
        op_declare(test_context(), "demo::g(Tensor a) -> (),demo::h(Tensor a) -> ()", 0));
}

Test(ops, attention_draws_only_with_dropout) {
    const Graph *g =
        test_load(
            "def forward(self, q: \"f32[1, 1, 8, 8][64, 64, 8, 1]cuda:0\"):\n"
            "    a = torch.ops.aten._scaled_dot_product_flash_attention.default(q, q, q)\n"
            "    b = torch.ops.aten._scaled_dot_product_flash_attention.default(q, q, q, 0.1)\n"
            "    return ()\n")
            ->main;
    cr_assert_not(node_is_random(g, test_node(g, "a")));
    cr_assert(node_is_random(g, test_node(g, "b")));
}
