#include "tests/unit/harness.h"

#include "api/handle.h"

#include <pthread.h>
#include <stdlib.h>

static const char negations[] =
    "def forward(self, x: \"f32[2, 4][4, 1]cpu\"):\n"
    "    a: \"f32[2, 4][4, 1]cpu\" = torch.ops.aten.neg.default(x)\n"
    "    b: \"f32[2, 4][4, 1]cpu\" = torch.ops.aten.neg.default(a)\n"
    "    c: \"f32[2, 4][4, 1]cpu\" = torch.ops.aten.add.Tensor(b, b, alpha = 2)\n"
    "    return (c,)\n";

// Keeps the last text in a string from malloc.
static int keep(void *user, const char *name, const char *text, size_t size) {
    (void)name;
    free(*(char **)user);
    *(char **)user = strndup(text, size);
    return 0;
}

static const char *text_of(graphopt_module *m,
                           graphopt_status (*write)(graphopt_module *, graphopt_sink, void *)) {
    char *text = NULL;
    cr_assert_eq(write(m, keep, &text), GRAPHOPT_OK);
    Str kept = intern(test_context(), text);
    free(text);
    return kept;
}

static graphopt_module *loaded(void) {
    graphopt_module *m = graphopt_new();
    cr_assert_eq(graphopt_read_memory(m, "negations", negations, strlen(negations)), GRAPHOPT_OK);
    return m;
}

static graphopt_status skip_negations(void *user, const graphopt_graph *graph,
                                      graphopt_editor *editor) {
    (void)user, (void)graph;
    return graphopt_replace(editor, 2, 0, "-(-x) is x");
}

static graphopt_status call_without_operands(void *user, const graphopt_graph *graph,
                                             graphopt_editor *editor) {
    (void)user, (void)graph;
    return graphopt_set_call(editor, 2, "aten.view.default", NULL, 0, "wrong");
}

Test(api, graphs_can_be_inspected) {
    graphopt_module *m = loaded();
    const graphopt_graph *g = graphopt_get_graph(m, "main");
    double alpha;
    cr_assert_null(graphopt_get_graph(m, "forward"));
    cr_assert_eq(graphopt_node_count(g), 5);
    cr_assert_str_eq(graphopt_node_op(g, 3), "aten.add.Tensor");
    cr_assert(graphopt_operand_count(g, 3) == 2 && graphopt_operand(g, 3, 1) == 2);
    cr_assert(graphopt_number_argument(g, 3, "alpha", &alpha) && alpha == 2);
    cr_assert(graphopt_node_size(g, 3, 1) == 4 && graphopt_node_bytes(g, 3) == 32);
    cr_assert_null(graphopt_node_name(g, 5));
    graphopt_free(m);
}

Test(api, a_pass_that_fails_the_check_is_named_and_undone) {
    graphopt_module *m = loaded();
    graphopt_add_pass(m, "skip", 0, skip_negations, NULL);
    cr_assert_eq(graphopt_run(m, "cse,skip,dce"), GRAPHOPT_UNDECIDED); // the check has no algebra
    assert_contains(text_of(m, graphopt_diagnostics), "pass 'skip' made a change that could not");
    cr_assert_eq(graphopt_node_count(graphopt_get_graph(m, "main")), 5);
    graphopt_free(m);
}

Test(api, a_trusted_pass_is_not_compared_but_is_verified) {
    graphopt_module *m = loaded();
    graphopt_add_pass(m, "skip", GRAPHOPT_PASS_TRUSTED, skip_negations, NULL);
    graphopt_add_pass(m, "maim", GRAPHOPT_PASS_TRUSTED, call_without_operands, NULL);
    cr_assert_eq(graphopt_run(m, "maim"), GRAPHOPT_FINDING);
    assert_contains(text_of(m, graphopt_diagnostics), "pass 'maim' left a malformed graph");
    cr_assert_eq(graphopt_run(m, "skip,dce"), GRAPHOPT_OK);
    cr_assert_eq(graphopt_node_count(graphopt_get_graph(m, "main")), 3);
    assert_contains(text_of(m, graphopt_report), "-(-x) is x");
    graphopt_free(m);
}

Test(api, misuse_is_an_error) {
    graphopt_module *m = graphopt_new();
    cr_assert_eq(graphopt_run(m, "dce"), GRAPHOPT_BAD_INPUT);
    cr_assert_eq(graphopt_set_option(m, "max-peak", "lots"), GRAPHOPT_BAD_INPUT);
    cr_assert_eq(graphopt_set_option(m, "colour", NULL), GRAPHOPT_BAD_INPUT);
    cr_assert_eq(graphopt_read_file(m, NULL), GRAPHOPT_BAD_INPUT);
    cr_assert_eq(graphopt_add_pass(m, "dce", 0, skip_negations, NULL), GRAPHOPT_BAD_INPUT);
    assert_contains(text_of(m, graphopt_diagnostics), "--max-peak takes a size");
    graphopt_free(m);
}

static graphopt_status main_job(graphopt_module *m, const char *path, char **text) {
    static const char *const formats[] = {"fx", "cuda", "json"};
    graphopt_status status = graphopt_read_file(m, path);
    if (status == GRAPHOPT_OK)
        status =
            graphopt_run(m, "narrow-writes,remove-clones,reinplace,partition{memory-budget=0.5}");
    for (size_t i = 0; i < COUNT_OF(formats) && status == GRAPHOPT_OK; i++)
        status = graphopt_emit(m, formats[i], keep, (void *)text);
    return status;
}

// Fails each of the job's allocations in turn. The sanitizers watch what the jump leaves behind.
Test(api, every_failed_allocation_is_an_error) {
    char *text = NULL;
    size_t failures = 0;
    for (graphopt_status status = GRAPHOPT_NO_MEMORY; status != GRAPHOPT_OK; failures++) {
        graphopt_module *m = graphopt_new();
        arena_fail_after(m->ctx->arena, failures + 1);
        status = main_job(m, "testdata/kernels/softmax.json", &text);
        if (status != GRAPHOPT_OK &&
            (status != GRAPHOPT_NO_MEMORY || graphopt_run(m, "dce") != status))
            cr_assert_fail("allocation %zu gave status %d", failures + 1, status);
        graphopt_free(m);
    }
    cr_assert_gt(failures, 50);
    free(text);
}

static void *work(void *text) {
    graphopt_module *m = graphopt_new();
    main_job(m, "testdata/models/convnet.json", text);
    graphopt_free(m);
    return NULL;
}

Test(api, threads_with_their_own_modules_agree) {
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    char *texts[THREADS] = {0};
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, work, (void *)&texts[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_contains(texts[0], "\"slot\":\"backward\"");
    for (int i = THREADS - 1; i >= 0; i--) {
        cr_expect(text_is(texts[i], texts[0]));
        free(texts[i]);
    }
}
