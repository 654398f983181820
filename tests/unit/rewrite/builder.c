// New nodes and subgraphs, through the builder and through the public API.
#include "tests/unit/harness.h"

#include "api/handle.h"
#include "ir/verify.h"
#include "rewrite/builder.h"

static const char chain[] =
    "def forward(self, x: \"f32[2, 4][4, 1]cpu\"):\n"
    "    a: \"f32[2, 4][4, 1]cpu\" = torch.ops.aten.neg.default(x)\n"
    "    b: \"f32[4, 2][1, 4]cpu\" = torch.ops.aten.permute.default(a, [1, 0])\n"
    "    c: \"f32[4][1]cpu\" = torch.ops.aten.sum.dim_IntList(b, [1])\n"
    "    return (c,)\n";
enum { X, A, B, C };

static const char *type_text(const Graph *g, NodeId id) {
    Buf out = {.arena = test_context()->arena};
    type_print(&out, g->ctx, g->nodes[id].type);
    return buf_text(&out);
}

Test(builder, infers_tensors_tuples_and_their_items) {
    const Graph *g = test_load(chain)->main;
    Rewriter r = rewrite_begin(test_context()->arena, g);
    Value x = NODE_VALUE(rewrite_copy(&r, X));
    Value t = NODE_VALUE(build_call(&r, A, (NewNode){"aten.t.default", LIST_OF(x)}));
    NodeId mm = build_call(&r, A, (NewNode){"aten.mm.default", LIST_OF(t, x)});
    NodeId max =
        build_call(&r, A, (NewNode){"aten.max.dim", LIST_OF(NODE_VALUE(mm), INT_VALUE(0))});
    NodeId at =
        build_call(&r, A, (NewNode){"operator.getitem", LIST_OF(NODE_VALUE(max), INT_VALUE(1))});
    cr_assert_str_eq(type_text(r.to, t.node), "f32[4, 2][1, 4]cpu");
    cr_assert_str_eq(type_text(r.to, mm), "f32[4, 4][4, 1]cpu");
    cr_assert_str_eq(type_text(r.to, at), "i64[4][1]cpu");
    cr_assert_str_eq(r.to->nodes[mm].name, "a_mm");
}

static Status outline_negation(const Graph *g, Arena *scratch, const Graph **result) {
    Rewriter body = build_body_begin(scratch, g, "block"), r = rewrite_begin(scratch, g);
    build_input(&body, X, NULL);
    graph_finish(body.to, LIST_OF(NODE_VALUE(build_copy(&body, A))));
    Value x = NODE_VALUE(rewrite_copy(&r, X)), attr = NODE_VALUE(build_subgraph(&r, A, body.to));
    Value args = LIST_OF(attr, string_value(g->ctx, "block"), x);
    NodeId call = build_call(&r, A, (NewNode){"higher_order.invoke_subgraph", args});
    build_replace(&r, A, (NewNode){"operator.getitem", LIST_OF(NODE_VALUE(call), INT_VALUE(0))});
    for (NodeId n = B; n < g->count; n++)
        build_copy(&r, n);
    *result = r.to;
    return STATUS_OK;
}

Test(builder, a_new_subgraph_joins_the_module_and_is_checked) {
    Module *module = test_load(chain);
    Pipeline *pipeline = pipeline_new(module->ctx);
    static const Pass outline = {"outline", .rewrite = outline_negation};
    VEC_PUSH(module->ctx->arena, pipeline->extra_passes, &outline);
    cr_assert_eq(pipeline_parse(pipeline, "outline,dce"), STATUS_OK);
    cr_assert_eq(pipeline_run(pipeline, module), STATUS_OK, "%s", test_diagnostics());
    cr_assert(module->checked && module->subgraphs.count == 1 && module_verify(module));
    cr_assert_str_eq(type_text(module->main, test_node(module->main, "a")), "f32[2, 4][4, 1]cpu");
}

static int keep(void *user, const char *name, const char *text, size_t size) {
    (void)name;
    *(Str *)user = intern_n(test_context(), text, size);
    return 0;
}

// The FX text if the pass succeeds, else the diagnostics.
static const char *after(graphopt_pass pass, void *user, const char *limit) {
    graphopt_module *m = graphopt_new();
    Str text = NULL;
    if (limit)
        graphopt_set_option(m, "bisect-limit", limit);
    graphopt_add_pass(m, "mine", GRAPHOPT_PASS_TRUSTED, pass, user);
    for (int reads = 0; reads < 2; reads++) // passes and options outlast a read
        graphopt_read_memory(m, "chain", chain, strlen(chain));
    if (graphopt_run(m, "mine") == GRAPHOPT_OK)
        graphopt_emit(m, "fx", keep, &text);
    else
        graphopt_diagnostics(m, keep, &text);
    graphopt_free(m);
    return text;
}

static graphopt_status sum_in_double(void *user, const graphopt_graph *g, graphopt_editor *e) {
    (void)user, (void)g;
    graphopt_value dims = graphopt_argument(e, C, "dim");
    cr_assert(dims.kind == GRAPHOPT_LIST && dims.count == 1 && dims.as.items[0].as.integer == 1);
    cr_assert_eq(graphopt_argument(e, C, "nothing").kind, GRAPHOPT_MISSING);
    graphopt_value sum[] = {graphopt_argument(e, C, "self"), dims,
                            graphopt_keyword("dtype", graphopt_text(GRAPHOPT_DTYPE, "float64"))};
    graphopt_node wide = graphopt_add_node(e, C, "aten.sum.dim_IntList", sum, 3);
    cr_assert_str_eq(graphopt_node_dtype(graphopt_draft(e), wide), "float64");
    graphopt_value cast[] = {graphopt_result(wide), graphopt_text(GRAPHOPT_DTYPE, "float32")};
    graphopt_add_node(e, C, "aten.cos.default", cast, 1);
    return graphopt_replace(
        e, C, graphopt_add_node(e, C, "prims.convert_element_type.default", cast, 2), "wider");
}

Test(builder, a_users_pass_adds_nodes_with_lists_and_keywords) {
    const char *text = after(sum_in_double, NULL, NULL);
    assert_contains(
        text,
        "c_sum: \"f64[4][1]cpu\" = torch.ops.aten.sum.dim_IntList(b, [1], dtype = torch.float64)");
    assert_contains(text, "return (c_convert_element_type,)");
    assert_lacks(text, "cos");
    assert_lacks(after(sum_in_double, NULL, "0"), "f64");
}

typedef struct Attempt {
    const char *op;
    graphopt_value arguments[2];
    uint32_t count;
    const char *expected;
} Attempt;

static graphopt_status replace_a(void *user, const graphopt_graph *g, graphopt_editor *e) {
    (void)g;
    const Attempt *attempt = user;
    graphopt_node added = graphopt_add_node(e, A, attempt->op, attempt->arguments, attempt->count);
    graphopt_replace(e, A, added, "a test");
    return GRAPHOPT_OK;
}

Test(builder, a_wrong_call_fails_the_pass_and_says_why) {
    graphopt_value x = graphopt_result(X), one = graphopt_int(1);
    Attempt attempts[] = {
        {"aten.neg", {x}, 1, "there is no such op"},
        {"aten.mul.Tensor", {x}, 1, "'other' is missing"},
        {"aten.neg.default", {x, x}, 2, "too many positional"},
        {"aten.neg.default", {x, graphopt_keyword("alpha", one)}, 2, "'alpha' is unknown"},
        {"aten.neg.default", {graphopt_result(B)}, 1, "must be earlier nodes"},
        {"aten.neg.default", {graphopt_result(GRAPHOPT_NO_NODE)}, 1, "must be earlier nodes"},
        {"aten.view.dtype", {x, graphopt_text(GRAPHOPT_DTYPE, "real")}, 2, "not a valid value"},
        {"aten.t.default", {x}, 1, "a is f32[2, 4], not f32[4, 2]"},
    };
    for (size_t i = 0; i < COUNT_OF(attempts); i++)
        assert_contains(after(replace_a, &attempts[i], NULL), attempts[i].expected);
}

Test(builder, views_follow_a_replacement_with_other_strides) {
    graphopt_value sizes[] = {graphopt_int(2), graphopt_int(4)},
                   strides[] = {graphopt_int(1), graphopt_int(2)};
    Attempt attempt = {
        "aten.empty_strided.default", {graphopt_list(sizes, 2), graphopt_list(strides, 2)}, 2};
    assert_contains(after(replace_a, &attempt, NULL), "b: \"f32[4, 2][2, 1]cpu\"");
}

Test(builder, a_name_outlasts_the_next_read) {
    graphopt_module *m = graphopt_new();
    graphopt_read_memory(m, "chain", chain, strlen(chain));
    const char *name = graphopt_node_name(graphopt_get_graph(m, "main"), B);
    cr_assert_eq(graphopt_read_memory(m, name, "", 0), GRAPHOPT_BAD_INPUT);
    cr_assert_str_eq(name, "b");
    graphopt_free(m);
}
