// What case files cannot say: flags and roles that only JSON carries, and properties of whole runs.
#include "ir/rewrite.h"
#include "tests/unit/harness.h"

#define VECTOR "\"f32[64][1]cpu\""

static const char two_products[] =
    "def forward(self, primals_1: " VECTOR ", primals_2: " VECTOR ", tangents_1: " VECTOR "):\n"
    "    first: " VECTOR " = torch.ops.aten.cumsum.default(primals_1, 0)\n"
    "    second: " VECTOR " = torch.ops.aten.cumsum.default(first, 0)\n"
    "    result: " VECTOR " = torch.ops.aten.cumsum.default(second, 0)\n"
    "    a: " VECTOR " = torch.ops.aten.mul.Tensor(tangents_1, first)\n"
    "    b: " VECTOR " = torch.ops.aten.mul.Tensor(a, second)\n"
    "    c: " VECTOR " = torch.ops.aten.mul.Tensor(b, result)\n"
    "    d: " VECTOR " = torch.ops.aten.mul.Tensor(c, primals_2)\n"
    "    return [result, d, None]\n";

static Node *edit(Module *module, const char *name) {
    Graph *g = graph_clone(module->main);
    module->main = g;
    return &g->nodes[test_node(g, name)];
}

static void partition(Module *module) {
    cr_assert_eq(test_run(module, "partition"), STATUS_OK, "%s", test_diagnostics());
}

static const char *input_names(const Graph *g) {
    Buf names = {.arena = g->ctx->arena};
    for (NodeId n = 0; n < g->n_inputs; n++)
        buf_printf(&names, "%s%s", n ? " " : "", g->nodes[n].name);
    return buf_text(&names);
}

static const Node *backward_node(const Module *module, const char *name) {
    return &module->backward->nodes[test_node(module->backward, name)];
}

Test(partition, only_private_values_are_donated) {
    Module *module = test_load(two_products);
    partition(module);
    cr_expect_eq(module->forward->num_fwd_outputs, 1);
    cr_expect_eq(backward_node(module, "first")->role, ROLE_SAVED);
    cr_expect_eq(backward_node(module, "tangents_1")->role, ROLE_TANGENT);
    cr_expect(backward_node(module, "first")->flags & NODE_DONATED);
    cr_expect_not(backward_node(module, "result")->flags & NODE_DONATED);
    cr_expect_not(backward_node(module, "primals_2")->flags & NODE_DONATED);
}

Test(partition, unchecked_tensors_follow_the_checked) {
    Module *module = test_load(two_products);
    edit(module, "first")->flags |= NODE_UNCHECKED;
    partition(module);
    cr_expect_str_eq(input_names(module->backward), "primals_2 second result first tangents_1");
    assert_contains(test_listing(module->forward), "(result, primals_2, second, result, first)");
}

Test(partition, an_input_that_the_caller_overwrites_is_copied) {
    Module *module = test_load(two_products);
    edit(module, "primals_2")->flags |= NODE_OVERWRITTEN;
    partition(module);
    cr_expect_str_eq(input_names(module->backward), "first second result old_primals_2 tangents_1");
}

Test(partition, seeds_and_tokens_come_last) {
    test_option("num-fwd-outputs", "1");
    Module *module =
        test_load("def forward(self, fwd_seed, bwd_seed, primals_1, tangents_token, tangents_1):\n"
                  "    y = torch.ops.aten.mul.Tensor(primals_1, fwd_seed)\n"
                  "    g = torch.ops.aten.addcmul.default(tangents_1, primals_1, bwd_seed)\n"
                  "    return [y, g, tangents_token]\n");
    edit(module, "tangents_token")->flags |= NODE_TOKEN;
    partition(module);
    cr_expect_str_eq(input_names(module->forward), "primals_1 fwd_seed");
    cr_expect_str_eq(input_names(module->backward), "primals_1 tangents_1 tangents_token bwd_seed");
}

static const char masked_weight[] =
    "def forward(self, primals_1: " VECTOR ", tangents_1: " VECTOR "):\n"
    "    mask: \"b8[64][1]cpu\" = torch.ops.aten.gt.Scalar(primals_1, 0)\n"
    "    y: " VECTOR " = torch.ops.aten.mul.Tensor(primals_1, mask)\n"
    "    g: " VECTOR " = torch.ops.aten.mul.Tensor(tangents_1, mask)\n"
    "    return [y, g]\n";

Test(partition, a_parameter_is_free_to_save) {
    Module *activation = test_load(masked_weight), *parameter = test_load(masked_weight);
    edit(parameter, "primals_1")->flags |= NODE_STATIC;
    partition(activation);
    partition(parameter);
    cr_expect_str_eq(input_names(activation->backward), "mask tangents_1");
    cr_expect_str_eq(input_names(parameter->backward), "primals_1 tangents_1");
}

static const char gathered_weight[] =
    "def forward(self, primals_1: \"f32[32][1]cpu\", tangents_1: " VECTOR "):\n"
    "    gather: " VECTOR
    " = torch.ops._c10d_functional.all_gather_into_tensor.default(primals_1, 2, '0')\n"
    "    wait: " VECTOR " = torch.ops._c10d_functional.wait_tensor.default(gather)\n"
    "    y: " VECTOR " = torch.ops.aten.sin.default(wait)\n"
    "    g: " VECTOR " = torch.ops.aten.mul.Tensor(tangents_1, wait)\n"
    "    return [y, g]\n";

Test(partition, a_collective_runs_again_only_under_a_policy) {
    test_option("num-fwd-outputs", "1");
    Module *plain = test_load(gathered_weight), *sharded = test_load(gathered_weight);
    edit(sharded, "gather")->policy = POLICY_MUST_RECOMPUTE;
    edit(sharded, "wait")->policy = POLICY_MUST_RECOMPUTE;
    partition(plain);
    partition(sharded);
    cr_expect_str_eq(input_names(plain->backward), "wait tangents_1");
    cr_expect_str_eq(input_names(sharded->backward), "primals_1 tangents_1");
}

static int64_t figure(const Module *module, const char *key) {
    return value_int(dict_get(dict_get(&module->figures, "partition"), key), -1);
}

Test(partition, decisions_do_not_depend_on_names) {
    Module *named = test_load_file("testdata/models/gpt.json");
    Module *renamed = test_load_file("testdata/models/gpt.json");
    Graph *g = graph_clone(renamed->main);
    for (NodeId n = 0; n < g->count; n++)
        g->nodes[n].name = intern(g->ctx, arena_printf(g->arena, "n%u", g->count - n));
    renamed->main = g;
    partition(named);
    partition(renamed);
    const Graph *a[] = {named->forward, named->backward};
    const Graph *b[] = {renamed->forward, renamed->backward};
    for (int half = 0; half < 2; half++) {
        cr_assert_eq(a[half]->count, b[half]->count);
        for (NodeId n = 0; n < a[half]->count; n++) {
            const Node *x = &a[half]->nodes[n], *y = &b[half]->nodes[n];
            cr_assert(x->op == y->op && x->call == y->call && x->type == y->type);
            for (uint32_t slot = 0; slot < x->n_inputs; slot++)
                cr_assert_eq(x->inputs[slot], y->inputs[slot]);
        }
    }
}

static int64_t sum_of_bytes(const Module *module, const char *key) {
    const Value *rows = dict_get(dict_get(&module->figures, "partition"), key);
    int64_t bytes = 0;
    for (uint32_t i = 0; i < rows->count; i++)
        bytes += value_int(dict_get(&rows->items[i], "bytes"), 0);
    return bytes;
}

Test(partition, remarks_and_figures_agree) {
    Module *module = test_load_file("testdata/models/gpt.json");
    partition(module);
    int64_t bytes = 0, saved = 0, recomputed = 0;
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        bytes += r->verdict == VERDICT_SAVED ? r->bytes : 0;
        saved += r->verdict == VERDICT_SAVED;
        recomputed += r->verdict == VERDICT_RECOMPUTED;
    }
    cr_assert_gt(bytes, 0);
    cr_expect_eq(bytes, figure(module, "saved_bytes"));
    cr_expect_eq(bytes, sum_of_bytes(module, "saved_by_module"));
    cr_expect_eq(bytes, sum_of_bytes(module, "saved_by_source"));
    cr_expect_eq(saved, figure(module, "saved_tensors"));
    cr_expect_eq(recomputed, figure(module, "recomputed_nodes"));
    cr_expect_eq(figure(module, "recomputed_flops"), 0);
}

Test(partition, a_module_can_be_recomputed) {
    Module *plain = test_load_file("testdata/models/gpt.json");
    Module *forced = test_load_file("testdata/models/gpt.json");
    partition(plain);
    test_option("recompute", "module:*blocks.*.mlp");
    partition(forced);
    cr_expect_lt(figure(forced, "saved_bytes"), figure(plain, "saved_bytes") * 3 / 4);
    cr_expect_gt(figure(forced, "recomputed_flops"), 0);
}

Test(partition, a_long_residual_stream_is_not_replayed) {
    enum { LAYERS = 2000 };
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "def forward(self, primals_1: " VECTOR ", tangents_1: " VECTOR "):\n"
                    "    x0: " VECTOR " = torch.ops.aten.sin.default(primals_1)\n");
    for (int i = 1; i <= LAYERS; i++)
        buf_printf(&text, "    x%d: " VECTOR " = torch.ops.aten.sin.default(x%d)\n", i, i - 1);
    buf_printf(&text, "    g%d: " VECTOR " = torch.ops.aten.neg.default(tangents_1)\n", LAYERS);
    for (int i = LAYERS - 1; i >= 0; i--)
        buf_printf(&text, "    g%d: " VECTOR " = torch.ops.aten.mul.Tensor(g%d, x%d)\n", i, i + 1,
                   i);
    buf_printf(&text, "    return [x%d, g0]\n", LAYERS);
    Module *module = test_load(buf_text(&text));
    partition(module);
    cr_expect_geq(figure(module, "saved_tensors"), LAYERS / 110);
    cr_expect_leq(figure(module, "saved_tensors"), LAYERS / 90);
}
