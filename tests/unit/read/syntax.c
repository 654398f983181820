// Statements, old spellings, graph kinds and the reader's options.
#include "tests/unit/read/support.h"

static const char *calling(const char *arguments) {
    return text_of("def forward(self, x):\n    y = torch.ops.demo.f.default(%s)\n    return y\n",
                   arguments);
}

Test(syntax, arguments_are_lossless) {
    static const char *const arguments[] = {
        "9223372036854775807, -9223372036854775808, 1, 1.0, True, -0.0, 1e-05, 0.30000000000000004",
        "inf, -inf, nan, None, Ellipsis, complex(1.0, -2.5), 99999999999999999999",
        "'a\\nb', '', [], (), (x,), {'k': [x, (1, 2)]}, slice(None, x, 2)",
        "torch.bfloat16, torch.channels_last, device(type='cuda', index=1)",
        "torch.ops.aten.mm.default",
        "x, dim = -1, **{'from': 1}",
        "Mode.FAST, Shard(dim=0)",
    };
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        assert_contains(listing_of(calling(arguments[i])), arguments[i]);
    assert_contains(listing_of(calling("\n  x,  # first\n  float('-inf'),\n  torch.Size([2]),\n")),
                    "(x, -inf, [2])");
}

Test(syntax, bad_statements) {
    assert_contains(error_of(calling("foo(x)")), "one call per statement");
    assert_contains(error_of(calling("x + 1")), "one call per statement");
    assert_contains(error_of(calling("a = 1, 2")), "expected a keyword argument");
    assert_contains(error_of(calling("'open")), "closing quote");
    assert_contains(error_of(calling(replaced("[[[[[[[[[[", "[", "[[[[[[[["))), "[too-deep]");
    assert_contains(error_of("def forward(self, x: \"f32[2, 3][1]\"):\n  return x\n"),
                    "[bad-type]");
    assert_contains(error_of("def forward(self, x: \"f32[-2]\"):\n  return x\n"), "[bad-type]");
}

Test(syntax, python_level_nodes) {
    Module *module = test_load("# RUN: --passes=dce\n# CHECK: def forward(self, x):\n"
                               "def forward(self, L_x_ : torch.Tensor, n : torch.SymInt):\n"
                               "    l_x_ = L_x_\n"
                               "    w = getattr(self.layers, \"0\").weight\n"
                               "    a = self.fc(l_x_)\n"
                               "    b = a.view(n, -1)\n"
                               "    c = b.shape\n"
                               "    d = -1 * n\n"
                               "    e = math_ceil(d)\n"
                               "    b += w;  f = b;  b = None\n"
                               "    return f, e\n");
    static const char *const ops[] = {"input",         "input",      "attr",         "module.fc",
                                      "method.view",   "py.getattr", "operator.mul", "py.math.ceil",
                                      "operator.iadd", "output"};
    const Graph *g = module->main;
    cr_assert_eq(g->count, COUNT_OF(ops));
    for (NodeId n = 0; n < g->count; n++)
        assert_text(g->nodes[n].op->name, ops[n]);
    assert_text(g->nodes[0].detail->target, "L_x_");
    assert_text(g->nodes[2].detail->target, "layers.0.weight");
}

Test(syntax, annotations_of_2023_have_no_quotes) {
    Module *module =
        test_load("def forward(self, primals, tangents):\n"
                  "    primals_1: f32[s0, 4], primals_2: Sym(s0), tangents_1: f32[s0, 4], = "
                  "fx_pytree.tree_flatten_spec([primals, tangents], self._in_spec)\n"
                  "    n: Sym(s0) = torch.ops.aten.sym_size(primals_1, 0)\n"
                  "    t: f32[4, s0] = torch.ops.aten.t.default(primals_1)\n"
                  "    return pytree.tree_unflatten([t, tangents_1, None], self._out_spec)\n");
    assert_text(type_of(module, "t"), "f32[4, s0][1, 4]cpu");
    assert_text(module->main->nodes[3].op->name, "aten.sym_size.int");
    assert_contains(test_diagnostics(), "--hint=s0=N");
}

Test(syntax, the_first_triton_wrapper) {
    const char *listing = listing_of(
        "def forward(self, a, b):\n"
        "    k = torch._higher_order_ops.triton_kernel_wrap.triton_kernel_wrapper_functional("
        "kernel_idx = 0, grid = (7,), kwargs = {'src': a, 'dst': b, 'n': 7});  a = #\n"
        "    out = k['dst']\n    n = k['n'];  k = None\n    return (out, n)\n");
    assert_contains(listing, "grid = [(7, 1, 1)]");
    assert_contains(listing, "tensors_to_clone = ['src', 'dst']");
    assert_contains(listing, "return (out, 7)");
}

Test(syntax, symbolic_scalars_have_kinds) {
    const Graph *g = test_load("def forward(self, a: \"Sym(s0//2)\", b: \"Sym(s0 >= 2)\", c: "
                               "\"Sym(IntTrueDiv(s0, 2))\", d: \"Sym(TruncToInt(0.5*s0))\", x):\n"
                               "  u: \"Sym(u0)\" = torch.ops.aten._local_scalar_dense.default(x)\n"
                               "  v: \"Sym(u0 + 1)\" = u + 1\n  return v\n")
                         ->main;
    static const TypeKind kinds[] = {TYPE_INT, TYPE_BOOL, TYPE_FLOAT, TYPE_INT};
    for (NodeId n = 0; n < COUNT_OF(kinds); n++)
        cr_assert_eq(g->nodes[n].type->kind, kinds[n]);
    cr_assert(g->nodes[5].detail->n_binds == 1 && g->nodes[6].detail->n_binds == 0);
}

Test(syntax, node_lists_quote_nothing) {
    assert_contains(
        listing_of("graph():\n  %x : [#users=1] = placeholder[target=x]\n"
                   "  %r : [#users=1] = call_function[target=torch.ops._c10d_functional.all_reduce."
                   "default](args = (%x, sum, 0), kwargs = {})\n"
                   "  %a : [#users=0] = call_function[target=torch.ops.aten._assert_scalar.default]"
                   "(args = (True, it's u0, or (not), kwargs = {})\n  return r\n"),
        "(x, 'sum', '0')");
    test_load_file(DUMPS "effects.nodes.txt");
    assert_contains(test_diagnostics(), "reading `back, ward` as two");
}

static const Graph *flat(const char *inputs, const char *outputs) {
    return test_load(text_of("def forward(self, %s: \"f32[2]\", tangents_1: \"f32[2]\"):\n"
                             "  y: \"f32[2]\" = torch.ops.aten.neg.default(%s)\n"
                             "  g: \"f32[2]\" = torch.ops.aten.neg.default(tangents_1)\n"
                             "  return (%s)\n",
                             inputs, inputs, outputs))
        ->main;
}

Test(kinds, joint_graphs_and_backward_halves) {
    cr_assert_eq(flat("x", "y, g")->kind, GRAPH_JOINT);
    cr_assert_eq(flat("primals_1", "y, y, None")->num_fwd_outputs, 2);
    assert_contains(test_diagnostics(), "inferred 2 forward outputs of 3");
    cr_assert_eq(flat("primals_1", "g, g")->kind, GRAPH_JOINT);
    cr_assert_eq(flat("primals_2", "y, g")->kind, GRAPH_BACKWARD);
    cr_assert_eq(flat("relu", "g, None")->kind, GRAPH_BACKWARD);
    assert_contains(test_diagnostics(), "[assumed-kind]");
    test_option("num-fwd-outputs", "1");
    cr_assert_eq(flat("relu", "g, None")->kind, GRAPH_JOINT);
    test_option("graph-kind", "plain");
    cr_assert_eq(flat("x", "y, g")->kind, GRAPH_PLAIN);
}

Test(kinds, impossible_counts) {
    const char *gate = file_text(DUMPS "gate.joint.txt");
    test_load(replaced(gate, "[sum_1, ", "[sum_1, None, "));
    assert_lacks(test_diagnostics(), "warning");
    test_load(replaced(gate, ", None]", ", None, None]"));
    assert_contains(test_diagnostics(), "that count may be wrong");
    test_option("num-fwd-outputs", "9");
    assert_contains(error_of(gate), "9 forward outputs are asked for, but the graph has 4");
}

Test(options, supply_what_a_dump_lacks) {
    test_option("schema", "demo::scale_(Tensor(a!) x, float by) -> ()");
    test_option("side", "copy_=backward");
    const Graph *g = test_load_file(DUMPS "effects.joint.txt")->main;
    cr_assert_eq(g->nodes[test_node(g, "copy_")].tag, TAG_MUST_BE_BACKWARD);
    assert_lacks(test_diagnostics(), "[assumed-side]");
    assert_contains(test_diagnostics(), "no schema for demo.trace.default:");
}

Test(options, hints) {
    test_option("hint", "s0=8,s1=3");
    test_option("hint", "s9=1");
    Module *module = test_load("def forward(self, x: \"f32[s0, s1][s1, 1]cpu\"):\n  return x\n");
    cr_assert_eq(type_bytes_hint(module->ctx, module->main->nodes[0].type), 96);
    assert_lacks(test_diagnostics(), "[assumed-hint]");
    assert_contains(test_diagnostics(), "the graph has no symbol `s9`");
}

Test(options, bad_values) {
    static const char *const settings[][2] = {
        {"hint", "s0"},
        {"hint", "s0=-1"},
        {"side", "y=up"},
        {"side", "z=forward"},
        {"schema", "demo::f"},
        {"input-type", "x=f32["},
        {"input-type", "z=f32[2]"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        test_context()->options.settings.count = 0;
        test_option(settings[i][0], settings[i][1]);
        assert_contains(error_of(calling("x")),
                        text_of("--%s=%s: ", settings[i][0], settings[i][1]));
    }
}
