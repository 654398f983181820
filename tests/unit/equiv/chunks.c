// The check of `chunked` nodes, on loops that the pass would never build.
#include "check/equiv/equiv.h"
#include "tests/unit/harness.h"

#define ATEN "torch.ops.aten."
#define SQUARE "\"f32[8, 8][8, 1]cpu\""

// z is `step` of x, w and n = 8, and x is split into rows. All are square, so only the rules can
// tell one dimension from the other.
static Status check_loop(const char *type, const char *step, const char *split, const char *join) {
    Arena *arena = test_context()->arena;
    const char *calls = arena_printf(
        arena, "z: \"%s\" = " ATEN "%s; y: \"%s\" = " ATEN "sin.default(z)", type, step, type);
    const char *z = arena_strndup(arena, calls, strcspn(calls, ";")), *y = strchr(calls, ';') + 2;
    const char *last = join[0] == '[' ? "y" : "z";
    const char *inputs = "x: " SQUARE ", w: " SQUARE ", n: \"Sym(8)\"";
    Module *before = test_load(arena_printf(
        arena, "def forward(self, %s):\n    %s\n    %s\n    return (%s,)\n", inputs, z, y, last));
    Module *after = test_load(arena_printf(arena,
                                           "class GraphModule(torch.nn.Module):\n"
                                           "    def forward(self, %s):\n"
                                           "        body = self.body\n"
                                           "        loop = torch.ops.higher_order.chunked(body, "
                                           "[x, w, n], [[8, None], %s], [%s], [8], 3)\n"
                                           "        item: \"%s\" = loop[0]\n"
                                           "        return (item,)\n\n"
                                           "    class body(torch.nn.Module):\n"
                                           "        def forward(self, %s):\n"
                                           "            %s\n"
                                           "            %s\n"
                                           "            return (%s,)\n",
                                           inputs, split, join, type, inputs, z,
                                           last[0] == 'y' ? y : "", last));
    return equiv_check(before->main, after->main, NULL);
}

Test(chunks, a_body_must_treat_each_row_by_itself) {
    const char *square = "f32[8, 8][8, 1]cpu", *line = "f32[8][1]cpu", *rows = "[8, None]";
    const char *whole = "None, 'rows'", *split = "[8, None], 'rows'";
    const struct {
        bool holds;
        const char *type, *step, *split, *join;
    } loops[] = {
        {true, square, "mm.default(x, w)", whole, rows},
        {false, square, "mm.default(w, x)", whole, rows},
        {false, square, "mm.default(x, w)", split, rows},
        {false, square, "mm.default(x, w)", whole, "[None, 8]"},
        {false, square, "mm.default(x, w)", whole, "'sum'"},
        {true, square, "mm.default(w, x)", "[None, 8], None", "'sum'"},
        {false, square, "mm.default(w, x)", "[None, 8], None", "'mean'"},
        {false, square, "addmm.default(w, w, x)", "[None, 8], None", "'sum'"},
        {true, square, "add.Tensor(x, w)", split, rows},
        {false, square, "add.Tensor(x, w)", whole, rows},
        {false, square, "add.Tensor(x, w)", "[None, 8], None", rows},
        {true, square, "mul.Tensor(x, n)", "None, None", rows},
        {false, square, "mul.Tensor(x, n)", whole, rows},
        {true, square, "cumsum.default(x, -1)", whole, rows},
        {false, square, "cumsum.default(x, -2)", whole, rows},
        {false, square, "_softmax.default(x, 0, False)", whole, rows},
        {false, square, "flip.default(x, [1, 0])", whole, rows},
        {false, square, "tril.default(x)", whole, rows},
        {false, square, "rand_like.default(x)", whole, rows},
        {false, square, "constant_pad_nd.default(x, [0, 0, 1, -1])", whole, rows},
        {true, square, "constant_pad_nd.default(x, [1, -1, 0, 0])", whole, rows},
        {true, "f32[8, 2, 4][8, 4, 1]cpu", "reshape.default(x, [n, 2, 4])", whole,
         "[8, None, None]"},
        {false, "f32[8, 2, 4][8, 4, 1]cpu", "reshape.default(x, [8, 2, 4])", whole,
         "[8, None, None]"},
        {false, "f32[2, 8, 4][32, 4, 1]cpu", "reshape.default(x, [2, n, 4])", whole,
         "[None, 8, None]"},
        {true, line, "sum.dim_IntList(x, [1])", whole, "[8]"},
        {false, line, "sum.dim_IntList(x, [0])", whole, "[8]"},
        {true, line, "sum.dim_IntList(x, [0])", whole, "'sum'"},
        {true, line, "amax.default(x, [0])", whole, "'max'"},
        {false, line, "amax.default(x, [0])", whole, "'sum'"},
        {false, line, "logsumexp.default(x, [0])", whole, "'sum'"},
        {false, line, "select.int(x, 0, 1)", whole, "[8]"},
        {false, square, "slice.Tensor(x, 0, 0, 8)", whole, rows},
    };
    for (size_t i = 0; i < COUNT_OF(loops); i++)
        cr_expect_eq(check_loop(loops[i].type, loops[i].step, loops[i].split, loops[i].join),
                     loops[i].holds ? STATUS_OK : STATUS_UNDECIDED, "%s, split %s, joined %s",
                     loops[i].step, loops[i].split, loops[i].join);
    assert_contains(test_diagnostics(), "loop cannot run in chunks: z does not treat each row");
}

// The listing of a chunked joint graph, with an edit to both it and the original.
static Status check_edited(const char *from, const char *to) {
    Module *module = test_load_file("testdata/cases/chunk/explain.case");
    const Graph *graphs[2] = {module->main};
    test_option("chunk-rows", "100");
    cr_assert_eq(test_run(module, "chunk"), STATUS_OK);
    graphs[1] = module->main;
    for (int i = 0; i < 2; i++) {
        Buf edited = {.arena = test_context()->arena};
        const char *text = test_listing(graphs[i]);
        for (const char *at; (at = strstr(text, from)); text = at + strlen(from))
            buf_printf(&edited, "%.*s%s", (int)(at - text), text, to);
        buf_puts(&edited, text);
        graphs[i] = test_load(buf_text(&edited))->main;
    }
    return equiv_check(graphs[0], graphs[1], NULL);
}

Test(chunks, only_linear_gradients_may_be_scaled_late) {
    cr_expect_eq(check_edited("div.Scalar", "mul.Scalar"), STATUS_OK, "%s", test_diagnostics());
    cr_expect_neq(check_edited("div.Scalar", "add.Scalar"), STATUS_OK);
    cr_expect_neq(check_edited("div.Scalar", "pow.Tensor_Scalar"), STATUS_OK);
    cr_expect_neq(check_edited("full.default([], 1", "full.default([], 2"), STATUS_OK);
    cr_expect_neq(check_edited("f32", "f16"), STATUS_OK);
}
