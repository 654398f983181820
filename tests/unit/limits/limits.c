#include "passes/partition/limits/frontier.h"
#include "passes/partition/limits/sweep.h"
#include "passes/partition/limits/trial.h"
#include "passes/partition/rules.h"

#include "tests/unit/harness.h"
#include "tests/unit/limits/random.h"

enum { ROWS = 256, WIDTH = 8, TENSOR = ROWS * WIDTH * 4, PRODUCT = 2 * ROWS * WIDTH * WIDTH };

#define TALL "\"f32[256, 8][8, 1]cpu\""
#define WIDE "\"f32[8, 256][1, 8]cpu\""
#define SMALL "\"f32[8, 8][8, 1]cpu\""
#define ATEN " = torch.ops.aten."

// Layers of x = sin(x @ w), and their gradients.
static const char *stack_of(int layers) {
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "def forward(self, x0: " TALL);
    for (int i = 1; i <= layers; i++)
        buf_printf(&text, ", w%d: " SMALL, i);
    buf_puts(&text, ", tangents_1: " TALL "):\n");
    for (int i = 1; i <= layers; i++) {
        buf_printf(&text, "    h%d: " TALL ATEN "mm.default(x%d, w%d)\n", i, i - 1, i);
        buf_printf(&text, "    x%d: " TALL ATEN "sin.default(h%d)\n", i, i);
    }
    buf_printf(&text, "    dx%d: " TALL ATEN "neg.default(tangents_1)\n", layers);
    for (int i = layers; i > 0; i--) {
        buf_printf(&text, "    c%d: " TALL ATEN "cos.default(h%d)\n", i, i);
        buf_printf(&text, "    dh%d: " TALL ATEN "mul.Tensor(dx%d, c%d)\n", i, i, i);
        buf_printf(&text, "    t%d: " WIDE ATEN "permute.default(x%d, [1, 0])\n", i, i - 1);
        buf_printf(&text, "    dw%d: " SMALL ATEN "mm.default(t%d, dh%d)\n", i, i, i);
        buf_printf(&text, "    dx%d: " TALL ATEN "mm.default(dh%d, w%d)\n", i - 1, i, i);
    }
    buf_printf(&text, "    return (x%d, dx0", layers);
    for (int i = 1; i <= layers; i++)
        buf_printf(&text, ", dw%d", i);
    buf_puts(&text, ")\n");
    return buf_text(&text);
}

// A joint graph of no regular shape: values of several sizes, tuples, views, draws and skips.
static const char *tangle(uint64_t *seed) {
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "def forward(self, v0: " TALL ", w: " SMALL ", tangents_1: " TALL "):\n");
    uint32_t count = 4 + draw(seed, 20);
    for (uint32_t i = 1; i <= count; i++) {
        uint32_t a = i - 1, b = draw(seed, i), kind = draw(seed, 7);
        if (kind == 4)
            buf_printf(&text,
                       "    p%u" ATEN "var_mean.correction(v%u, [1], keepdim = True)\n"
                       "    m%u: \"f32[256, 1][1, 1]cpu\" = p%u[1]\n"
                       "    v%u: " TALL ATEN "sub.Tensor(v%u, m%u)\n",
                       i, a, i, i, i, b, i);
        else if (kind == 5)
            buf_printf(&text,
                       "    j%u: \"f32[512, 8][8, 1]cpu\"" ATEN "cat.default([v%u, v%u])\n"
                       "    v%u: " TALL ATEN "slice.Tensor(j%u, 0, 128, 384)\n",
                       i, a, b, i, i);
        else if (kind == 6)
            buf_printf(&text,
                       "    r%u: " TALL ATEN "rand_like.default(v%u)\n"
                       "    v%u: " TALL ATEN "mul.Tensor(v%u, r%u)\n",
                       i, a, i, a, i);
        else if (kind < 2)
            buf_printf(&text, "    v%u: " TALL ATEN "mm.default(v%u, w)\n", i, a);
        else
            buf_printf(&text, "    v%u: " TALL ATEN "add.Tensor(v%u, v%u)\n", i, a, b);
    }
    buf_printf(&text, "    g%u: " TALL ATEN "neg.default(tangents_1)\n", count);
    for (uint32_t i = count; i > 0; i--)
        buf_printf(&text, "    g%u: " TALL ATEN "mul.Tensor(g%u, v%u)\n", i - 1, i,
                   draw(seed, 4) ? i : draw(seed, count));
    buf_printf(&text, "    return (v%u, g0, None)\n", count);
    return buf_text(&text);
}

// Partitions the graph, which also checks the halves against it. NULL if the limit is missed.
static const Module *partition(const char *text, const char *option, int64_t bytes) {
    Module *module = test_load(text);
    const char *passes = arena_printf(module->ctx->arena, "partition{objective=flops %s=%lld}",
                                      option, (long long)bytes);
    Status status = test_run(module, passes);
    if (status == STATUS_OK)
        return module;
    const Value *limit = dict_get(dict_get(&module->figures, "partition"), "limit");
    cr_assert_eq(value_int(dict_get(limit, "met"), 1), 0, "%s", test_diagnostics());
    return NULL;
}

static int64_t figure(const Module *module, const char *key) {
    return value_int(dict_get(dict_get(&module->figures, "partition"), key), -1);
}

static int64_t lower_bound(const Module *module) {
    const Value *limit = dict_get(dict_get(&module->figures, "partition"), "limit");
    return value_int(dict_get(limit, "lower_bound_flops"), -1);
}

Test(limits, each_tensor_less_that_is_saved_costs_one_product) {
    const char *text = stack_of(8);
    for (int64_t saved = 0; saved <= 8; saved++) {
        const Module *module = partition(text, "max-saved", saved * TENSOR);
        cr_assert_eq(figure(module, "saved_bytes"), saved * TENSOR);
        cr_assert_eq(figure(module, "recomputed_flops"), (8 - saved) * PRODUCT);
        cr_assert_leq(lower_bound(module), (8 - saved) * PRODUCT);
        cr_assert_geq(lower_bound(module), (8 - saved) * PRODUCT * 8 / 10);
    }
}

// Checkpoints every sixth layer need 6 + 6 tensors and a few temporaries, for one more forward.
Test(limits, a_deep_stack_fits_in_about_the_root_of_its_depth) {
    const Module *module = partition(stack_of(36), "max-peak", 14 * TENSOR);
    cr_assert_not_null(module, "%s", test_diagnostics());
    cr_assert_leq(figure(module, "peak_bytes"), 14 * TENSOR);
    cr_assert_leq(figure(module, "recomputed_flops"), 30 * PRODUCT);
}

Test(limits, a_still_lower_peak_recomputes_some_layers_twice) {
    const Module *module = partition(stack_of(36), "max-peak", 9 * TENSOR);
    cr_assert_not_null(module, "%s", test_diagnostics());
    cr_assert_leq(figure(module, "peak_bytes"), 9 * TENSOR);
    cr_assert_gt(figure(module, "recomputed_flops"), 36 * PRODUCT);
}

Test(limits, a_lower_limit_never_gives_a_higher_peak_or_less_work) {
    uint64_t seed = 5;
    for (int round = 0; round < 12; round++) {
        const char *text = tangle(&seed);
        int64_t peak = INT64_MAX, flops = 0;
        const Module *module;
        for (int64_t limit = 20 * TENSOR; (module = partition(text, "max-peak", limit));
             limit -= TENSOR) {
            cr_assert_leq(figure(module, "peak_bytes"), limit, "%s", text);
            cr_assert_leq(figure(module, "peak_bytes"), peak, "%s", text);
            cr_assert_geq(figure(module, "recomputed_flops"), flops, "%s", text);
            cr_assert_null(strstr(test_listing(module->backward), "rand_like"), "%s", text);
            peak = figure(module, "peak_bytes");
            flops = figure(module, "recomputed_flops");
        }
        cr_assert_lt(peak, INT64_MAX, "%s", text);
    }
}

// Independent products of 3, 4 and 5 tensors' size, which cost 9, 16 and 25 units.
static const char *products_of_three_sizes(void) {
    Buf text = {.arena = test_context()->arena}, body = text;
    buf_puts(&text, "def forward(self");
    for (int i = 0; i < 9; i++) {
        int n = 8 * (3 + i % 3);
        const char *type = arena_printf(text.arena, "\"f32[256, %d][%d, 1]cpu\"", n, n);
        buf_printf(&text, ", x%d: %s, w%d: \"f32[%d, %d][%d, 1]cpu\"", i, type, i, n, n, n);
        buf_printf(&body, "    h%d: %s" ATEN "mm.default(x%d, w%d)\n", i, type, i, i);
        buf_printf(&body, "    y%d: \"f32[][]cpu\"" ATEN "sum.default(h%d)\n", i, i);
        buf_printf(&body, "    g%d: %s" ATEN "mul.Tensor(h%d, tangents_1)\n", i, type, i);
    }
    buf_printf(&text, ", tangents_1: \"f32[][]cpu\"):\n%s    return (", buf_text(&body));
    for (int i = 0; i < 9; i++)
        buf_printf(&text, "y%d, ", i);
    for (int i = 0; i < 9; i++)
        buf_printf(&text, "g%d, None, ", i);
    buf_puts(&text, ")\n");
    return buf_text(&text);
}

Test(limits, a_mix_of_unlike_layers_is_within_a_middle_product_of_the_best) {
    const char *text = products_of_three_sizes();
    for (int64_t dropped = 1; dropped <= 36; dropped++) {
        int64_t best = INT64_MAX;
        for (int64_t mix = 0; mix < 64; mix++) {
            int64_t a = mix & 3, b = mix >> 2 & 3, c = mix >> 4;
            if (3 * a + 4 * b + 5 * c >= dropped && 9 * a + 16 * b + 25 * c < best)
                best = 9 * a + 16 * b + 25 * c;
        }
        const Module *module = partition(text, "max-saved", (36 - dropped) * TENSOR);
        cr_assert_leq(figure(module, "recomputed_flops"), (best + 16) * PRODUCT, "%lld",
                      (long long)dropped);
    }
}

Test(limits, both_limits_hold_together) {
    test_option("max-saved", "24576");
    const Module *module = partition(stack_of(16), "max-peak", 11 * TENSOR);
    cr_assert_not_null(module, "%s", test_diagnostics());
    cr_assert_leq(figure(module, "saved_bytes"), 3 * TENSOR);
    cr_assert_leq(figure(module, "peak_bytes"), 11 * TENSOR);
}

static void check_model(Arena *arena, const Tasks *tasks, const char *text) {
    SavedCuts cuts = cuts_find(arena, tasks);
    for (uint32_t i = 0; i < cuts.count; i++) {
        const SavedCut *cut = &cuts.items[i];
        Trial *trial = trial_of_cut(arena, tasks, cut);
        cr_assert_eq(trial->timeline.saved_bytes, cut->estimate.saved_bytes, "%s", text);
        cr_assert_eq(trial->estimate.flops, cut->estimate.flops, "%s", text);
        cr_assert_leq(saved_lower_bound(arena, tasks, cut->estimate.saved_bytes),
                      (double)cut->estimate.flops + 1);
        trial_free(trial);
    }
    Points points = search_peaks(arena, tasks, &cuts, INT64_MAX);
    cr_assert_gt(points.count, 0);
    for (uint32_t i = 0; i < points.count; i++) {
        const Point *point = &points.items[i];
        Trial *trial = trial_of_reruns(arena, tasks, &point->reruns);
        cr_assert_eq(trial->timeline.peak_bytes, point->estimate.peak_bytes, "%s", text);
        cr_assert_eq(trial->timeline.saved_bytes, point->estimate.saved_bytes, "%s", text);
        cr_assert_eq(trial->estimate.flops, point->estimate.flops, "%s", text);
        for (TaskId when = i % 7; when < tasks->count; when += 7)
            if (tasks->of[when].required)
                cr_assert_leq(peak_lower_bound(arena, tasks, when, point->estimate.peak_bytes),
                              (double)point->estimate.flops + 1, "%s", text);
        trial_free(trial);
    }
}

Test(limits, what_the_searches_predict_is_what_the_halves_measure) {
    uint64_t seed = 6;
    Context *ctx = test_context();
    Pricing pricing = {.objective = OBJECTIVE_FLOPS};
    cr_assert_eq(cost_model_read(ctx, ctx->arena, &pricing.costs), STATUS_OK);
    for (int round = 0; round < 30; round++) {
        const char *text = round ? tangle(&seed) : stack_of(12);
        Module *module = test_load(text);
        cr_assert_eq(test_run(module, "dce"), STATUS_OK);
        Arena *arena = arena_new(ctx->arena);
        Problem problem;
        cr_assert_eq(problem_build(arena, module->main, &problem), STATUS_OK);
        Tasks tasks = tasks_build(arena, &problem, &pricing);
        check_model(arena, &tasks, text);
        arena_free(arena);
    }
}

// Op by op, the default's recomputation takes time, and saving more would take none.
Test(frontier, its_points_rise_in_cost_whatever_the_default_costs) {
    Module *module = test_load_file("testdata/models/gpt.json");
    cr_assert_eq(test_run(module, "partition{frontier=true}"), STATUS_OK);
    const Value *frontier = dict_get(&module->figures, "frontier");
    cr_assert_gt(value_number(dict_get(dict_get(frontier, "default"), "recomputed_seconds"), 0), 0);
    static const char *const lists[] = {"peak", "saved"};
    for (size_t k = 0; k < COUNT_OF(lists); k++) {
        const Value *points = dict_get(frontier, lists[k]);
        for (uint32_t i = 1; i < points->count; i++)
            cr_assert_geq(value_number(dict_get(&points->items[i], "recomputed_seconds"), -1),
                          value_number(dict_get(&points->items[i - 1], "recomputed_seconds"), 1) *
                              0.999999);
    }
}

Test(frontier, each_point_is_what_its_limit_gives) {
    const char *text = stack_of(10);
    Module *module = test_load(text);
    cr_assert_eq(test_run(module, "partition{objective=flops frontier=true}"), STATUS_OK);
    const Value *frontier = dict_get(&module->figures, "frontier");
    static const char *const kinds[][3] = {{"peak", "peak_bytes", "max-peak"},
                                           {"saved", "saved_bytes", "max-saved"}};
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        const Value *points = dict_get(frontier, kinds[k][0]);
        cr_assert_geq(points->count, 6);
        for (uint32_t i = 0; i < points->count; i++) {
            int64_t bytes = value_int(dict_get(&points->items[i], kinds[k][1]), -1);
            const Module *limited = partition(text, kinds[k][2], bytes);
            cr_assert_eq(figure(limited, kinds[k][1]), bytes);
            cr_assert_eq(figure(limited, "recomputed_flops"),
                         value_int(dict_get(&points->items[i], "recomputed_flops"), -1));
        }
    }
    Buf table = {.arena = module->ctx->arena}, plot = table;
    frontier_write_table(&table, frontier);
    frontier_write_svg(&plot, frontier);
    assert_contains(buf_text(&table), "0.0%  (default)");
    assert_contains(buf_text(&table), "without a limit: peak ");
    assert_contains(buf_text(&table), "100.0%");
    assert_contains(buf_text(&plot), "<title>default, saved ");
}

Test(frontier, each_plan_is_what_its_two_limits_give) {
    static const char *const models[] = {"eager", "inductor"};
    const char *text = stack_of(5);
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        test_option("memory-model", models[m]);
        Module *module = test_load(text);
        cr_assert_eq(test_run(module, "partition{objective=flops frontier=true}"), STATUS_OK);
        const Value *plans = dict_get(dict_get(&module->figures, "frontier"), "plans");
        int saving_nothing = 0;
        for (uint32_t i = 0; i < plans->count; i++) {
            const Value *plan = &plans->items[i];
            long long saved = value_int(dict_get(plan, "saved_bytes"), -1);
            long long peak = value_int(dict_get(plan, "peak_bytes"), -1);
            Module *limited = test_load(text);
            const char *passes = arena_printf(
                module->ctx->arena, "partition{objective=flops max-saved=%lld max-peak=%lld}",
                saved, peak);
            cr_assert_eq(test_run(limited, passes), STATUS_OK, "%s", test_diagnostics());
            cr_assert_leq(figure(limited, "recomputed_flops"),
                          value_int(dict_get(plan, "recomputed_flops"), -1));
            saving_nothing += saved == 0;
        }
        cr_assert_geq(saving_nothing, 2, "%s", models[m]);
    }
}

Test(limits, checkpoints_are_a_floor_and_more_is_recomputed_within_them) {
    test_option("memory-model", "inductor");
    test_option("recompute", "op:mm");
    const Module *module = partition(stack_of(16), "max-peak", 11 * TENSOR);
    cr_assert_not_null(module, "%s", test_diagnostics());
    cr_assert_geq(figure(module, "recomputed_flops"), 16 * PRODUCT);
}
