// The forms that PyTorch writes, as testdata/dumps/generate.py recorded them from two versions.
#include "tests/unit/read/support.h"

#include "write/fx/fx.h"
#include "write/json.h"

#include <glob.h>

static const char *const versions[] = {"testdata/dumps/torch-2.11/", "testdata/dumps/torch-2.16/"};

static Input open_file(const char *path) {
    Bytes bytes;
    cr_assert_eq(file_read(test_context()->arena, &test_context()->diags, path, &bytes), STATUS_OK);
    return open_bytes(bytes);
}

static const char *fx_file(const Graph *g) {
    Buf out = {.arena = g->ctx->arena};
    fx_write_file(&out, g);
    return buf_text(&out);
}

static const char *json_file(const Module *module) {
    Buf out = {.arena = module->ctx->arena};
    json_write_module(&out, module);
    return buf_text(&out);
}

static void assert_same_calls(const Graph *a, const Graph *b) {
    cr_assert_eq(a->count, b->count);
    cr_assert_eq(a->num_fwd_outputs, b->num_fwd_outputs);
    for (NodeId n = 0; n < a->count; n++) {
        const Node *x = &a->nodes[n], *y = &b->nodes[n];
        cr_assert(x->op == y->op && x->call == y->call, "%s differs", x->name);
        for (uint32_t slot = 0; slot < x->n_inputs; slot++)
            cr_assert_eq(x->inputs[slot], y->inputs[slot]);
    }
}

Test(forms, every_dump_survives_json_and_our_own_text) {
    glob_t files;
    cr_assert_eq(glob("testdata/dumps/torch-*/*", 0, NULL, &files), 0);
    for (size_t f = 0; f < files.gl_pathc; f++) {
        Input input = open_file(files.gl_pathv[f]);
        for (uint32_t i = 0; i < input.graphs.count; i++) {
            Module *module = load_graph(&input, i), *again = test_load(fx_file(module->main));
            assert_text(fx_file(test_load(json_file(module))->main), fx_file(module->main));
            assert_same_calls(again->main, module->main);
            assert_text(test_listing(again->main), test_listing(module->main));
            cr_assert_eq(again->main->kind, module->main->kind, "%s", files.gl_pathv[f]);
        }
    }
    globfree(&files);
}

Test(forms, code_and_node_lists_hold_the_same_calls) {
    static const char *const models[] = {"gate", "dynamic", "branch"};
    for (size_t v = 0; v < COUNT_OF(versions); v++) {
        for (size_t m = 0; m < COUNT_OF(models); m++) {
            const char *stem = text_of("%s%s", versions[v], models[m]);
            const Graph *typed = test_load_file(text_of("%s.joint.txt", stem))->main;
            assert_same_calls(test_load_file(text_of("%s.code.txt", stem))->main, typed);
            assert_same_calls(test_load_file(text_of("%s.nodes.txt", stem))->main, typed);
        }
        assert_same_calls(test_load_file(text_of("%sdynamo.nodes.txt", versions[v]))->main,
                          test_load_file(text_of("%sdynamo.txt", versions[v]))->main);
    }
}

Test(forms, logs_list_their_graphs) {
    static const char *const kinds[] = {"dynamo",   "joint",     "forward",
                                        "backward", "post-grad", "post-grad"};
    for (size_t v = 0; v < COUNT_OF(versions); v++) {
        Input input = open_file(text_of("%sgate.log", versions[v]));
        cr_assert_eq(input.graphs.count, COUNT_OF(kinds));
        for (uint32_t i = 0; i < input.graphs.count; i++) {
            assert_text(input.graphs.items[i].kind, kinds[i]);
            assert_text(input.graphs.items[i].compile_id, "0/0");
        }
        uint32_t chosen;
        cr_assert_eq(input_choose(&input, &chosen), STATUS_OK);
        cr_assert_eq(chosen, 1);
        const Graph *forward = load_graph(&input, 2)->main, *backward = load_graph(&input, 5)->main;
        cr_assert(forward->kind == GRAPH_FORWARD && forward->num_fwd_outputs == 1);
        cr_assert(backward->kind == GRAPH_BACKWARD && backward->nodes[0].role == ROLE_SAVED);
        assert_text(test_listing(test_load_file(text_of("%sgate.trace.log", versions[v]))->main),
                    test_listing(load_graph(&input, 1)->main));
    }
}

Test(forms, several_joint_graphs_are_listed) {
    const char *log = file_text(DUMPS "gate.log");
    const char *error = error_of(text_of("%s%s", log, replaced(log, "[0/0]", "[1/0]")));
    assert_contains(error, "the file holds 12 graphs; choose one with --graph=N");
    assert_contains(error, "8   joint      compile 1/0    rank -       28 nodes");
}

Test(forms, a_broken_graph_leaves_the_others) {
    const char *log = replaced(file_text(DUMPS "gate.log"), "return (mm, ", "return (mm; ");
    Input input = open_bytes((Bytes){log, strlen(log)});
    Module *module;
    cr_assert_eq(load_graph(&input, 1)->main->kind, GRAPH_JOINT);
    assert_lacks(test_diagnostics(), "error");
    cr_assert_eq(input.graphs.items[5].nodes, 0);
    cr_assert_eq(input_load(&input, 5, &module), STATUS_BAD_INPUT);
    assert_contains(test_diagnostics(), "[syntax]");
}

Test(forms, a_runnable_script_has_the_types_of_its_graph) {
    for (size_t v = 0; v < COUNT_OF(versions); v++) {
        Input log = open_file(text_of("%sgate.log", versions[v]));
        assert_text(
            strstr(test_listing(test_load_file(text_of("%sgate.runnable.txt", versions[v]))->main),
                   "def "),
            strstr(test_listing(load_graph(&log, 2)->main), "def "));
    }
}

Test(forms, script_inputs) {
    Module *module = test_load(
        "class Repro(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.register_buffer('c', torch.randn([3], dtype=torch.float16).cuda())\n"
        "    def forward(self, n, a, b):\n        c = self.c\n"
        "        full = torch.ops.aten.full.default([n], 1);  n = None\n"
        "        return (full, a, b, c)\n"
        "def load_args(reader):\n    reader.symint(5)  # n\n"
        "    buf0 = reader.storage(None, 64, device=device(type='cuda', index=1))\n"
        "    reader.tensor(buf0, (2, 3), (1, 2), dtype=torch.int32, is_leaf=True)  # a\n"
        "    reader.tensor(buf0, (4,), dtype=torch.int32, storage_offset=6)  # b\n"
        "load_args._version = 0\n");
    const Node *nodes = module->main->nodes;
    assert_text(type_of(module, "a"), "i32[2, 3][1, 2]cuda:1");
    assert_text(type_of(module, "c"), "f16[3][1]cuda:0");
    assert_text(type_of(module, "full"), "i64[5][1]cpu");
    cr_assert_eq(nodes[2].type->offset, 6);
    cr_assert(nodes[1].detail->storage && nodes[1].detail->storage == nodes[2].detail->storage);
}

Test(forms, script_inputs_that_are_symbolic_or_left_out) {
    Module *module =
        test_load("class Repro(torch.nn.Module):\n    def forward(self, n, ge, a, le):\n"
                  "        view = torch.ops.aten.view.default(a, [n, 2]);  a = n = None\n"
                  "        return (view,)\n"
                  "def load_args(reader):\n    reader.symint(5, expr='s3')  # n\n"
                  "    # ge was unsupported type for dumping: <class 'torch.SymBool'>\n"
                  "    buf0 = reader.storage(None, 8*s3)\n"
                  "    reader.tensor(buf0, (2*s3,), is_leaf=True)  # a\n"
                  "    # le was unsupported type for dumping: <class 'torch.SymBool'>\n");
    assert_text(type_of(module, "n"), "Sym(s3)");
    assert_text(type_of(module, "view"), "f32[s3, 2][2, 1]cpu");
    cr_assert_eq(module->main->nodes[1].type->kind, TYPE_UNKNOWN);
    assert_lacks(test_diagnostics(), "warning");
}

Test(forms, a_script_defines_its_subgraphs_first) {
    Module *module = test_load(
        "class body_0(torch.nn.Module):\n    def forward(self, x):\n"
        "        sin = torch.ops.aten.sin.default(x);  x = None\n        return (sin,)\n"
        "class Repro(torch.nn.Module):\n    def __init__(self) -> None:\n"
        "        self.body = body_0()\n"
        "    def forward(self, a):\n        body = self.body\n"
        "        call = torch.ops.higher_order.invoke_subgraph(body, 'body', a);  body = None\n"
        "        getitem = call[0]\n        return (getitem,)\n"
        "def load_args(reader):\n    buf0 = reader.storage(None, 16)\n"
        "    reader.tensor(buf0, (4,), is_leaf=True)  # a\n");
    const Graph *body = module->main->nodes[test_node(module->main, "body")].detail->subgraph;
    cr_assert_not_null(body);
    assert_contains(test_listing(body), "sin: \"f32[4][1]cpu\"");
}

Test(forms, exported_relations_are_spelled_as_in_text) {
    Module *module = test_load(
        "{\"graph_module\": {\"graph\": {\"inputs\": [{\"as_sym_bool\": {\"as_name\": \"b\"}}],"
        "\"nodes\": [], \"outputs\": [], \"sym_bool_values\": {\"b\": {\"as_expr\": {\"expr_str\":"
        "\"StrictGreaterThan(Symbol('u0', integer=True), Integer(1))\"}}}}}}");
    Module *text = test_load("def forward(self, b: \"Sym(u0 > 1)\"):\n    return ()\n");
    cr_assert_eq(module->main->nodes[0].type, text->main->nodes[0].type);
    assert_contains(error_of("{\"graph_module\": {\"graph\": {},\n}}"), "no comma after the last");
}

Test(forms, tokens_checkpoints_and_sources) {
    const Graph *g = test_load_file(DUMPS "effects.joint.txt")->main;
    cr_assert_eq(g->num_fwd_outputs, 2);
    cr_assert(g->nodes[0].flags & NODE_TOKEN);
    const Node *sin = &g->nodes[test_node(g, "sin")], *neg = &g->nodes[test_node(g, "neg")];
    cr_assert(sin->policy == POLICY_PREFER_RECOMPUTE && sin->detail->region);
    cr_assert(neg->policy == POLICY_NONE && neg->source->backward && !sin->source->backward);
    assert_text(sin->source->file, "generate.py");
    assert_text(sin->source->function, "<lambda>");
    cr_assert_null(g->nodes[test_node(g, "copy_")].source);
    assert_contains(test_diagnostics(), "--side=copy_=backward");
    assert_contains(test_diagnostics(), "no schema for demo.scale_.default, demo.trace.default");
}

Test(forms, exported_programs_match_their_text) {
    for (size_t v = 0; v < COUNT_OF(versions); v++) {
        Module *saved = test_load_file(text_of("%sbranch.pt2", versions[v]));
        Module *text = test_load_file(text_of("%sbranch.export.txt", versions[v]));
        assert_same_calls(saved->main, text->main);
        cr_assert_eq(saved->subgraphs.count, 2);
        assert_same_calls(saved->subgraphs.items[1], text->subgraphs.items[1]);
        assert_text(type_of(saved, "slice_1"), type_of(text, "slice_1"));
        cr_assert_eq(dim_hint(saved->ctx, saved->main->nodes[0].type->sizes[0]), 6);
    }
}

Test(forms, an_exported_joint_graph_has_its_backward_marked) {
    Module *module = test_load_file(DUMPS "gate.pt2");
    const Graph *g = module->main;
    cr_assert(g->kind == GRAPH_JOINT && g->num_fwd_outputs == 1);
    cr_assert(g->nodes[0].flags & NODE_STATIC);
    assert_text(g->nodes[0].detail->target, "up.weight");
    cr_assert_eq(g->nodes[test_node(g, "full_like")].tag, TAG_MUST_BE_BACKWARD);
    cr_assert_eq(g->nodes[test_node(g, "sigmoid")].tag, TAG_NONE);
    const char *signature = "Graph signature:\n  sum_1: LOSS_OUTPUT\n  a: GRADIENT_TO_PARAMETER\n"
                            "  b: GRADIENT_TO_PARAMETER\nRange constraints: {}\n";
    const Graph *text =
        test_load(text_of("%s%s", file_text(DUMPS "gate.export.txt"), signature))->main;
    cr_assert(text->kind == GRAPH_JOINT && text->num_fwd_outputs == 1);
}

static const char *exported(const char *argument) {
    return text_of("{\"graph_module\": {\"graph\": {\"inputs\": [], \"outputs\": [], \"nodes\": [\n"
                   "{\"target\": \"torch.ops.demo.f.default\", \"name\": \"f\", \"outputs\": [],\n"
                   "\"inputs\": [{\"name\": \"a\", \"kind\": 1, \"arg\": %s}]}]}}}",
                   argument);
}

Test(forms, exported_scalars_are_exact) {
    assert_contains(listing_of(exported("{\"as_ints\": [9007199254740993, -9223372036854775808]}")),
                    "([9007199254740993, -9223372036854775808])");
    assert_contains(listing_of(exported("{\"as_floats\": [1, -Infinity, NaN, \"Infinity\"]}")),
                    "([1.0, -inf, nan, inf])");
}

Test(forms, broken_exports) {
    assert_contains(error_of(exported("{\"as_tensor\": {\"name\": \"x\"}}")),
                    ":2:48: error: exported program: `x` is used before it is defined");
    assert_contains(error_of(exported("{\"as_scalar_type\": 99}")), "99 is no dtype");
    assert_contains(error_of(text_of("%.90s", exported("{}"))), "[cut-short]");
    assert_contains(error_of("PK\3\4 and then nothing"), "[bad-archive]");
}
