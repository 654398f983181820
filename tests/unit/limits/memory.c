#include "target/memory.h"

#include "tests/unit/harness.h"

#define SQUARE "\"f32[16, 16][16, 1]cpu\""
#define ATEN " = torch.ops.aten."

enum { KIB = 1024 }; // the bytes of a SQUARE

static Timeline timeline_of(const char *text, MemoryModel model) {
    return memory_timeline(test_context()->arena, test_load(text)->main, NULL, model);
}

static const char *const chain = "def forward(self, x: " SQUARE ", w: " SQUARE "):\n"
                                 "    h: " SQUARE ATEN "mm.default(x, w)\n"
                                 "    a: " SQUARE ATEN "sin.default(h)\n"
                                 "    b: " SQUARE ATEN "cos.default(h)\n"
                                 "    c: " SQUARE ATEN "mul.Tensor(a, b)\n"
                                 "    d: " SQUARE ATEN "add.Tensor(c, h)\n"
                                 "    return (d,)\n";

Test(memory, a_value_lives_from_its_maker_to_its_last_reader) {
    Timeline t = timeline_of(chain, MEMORY_EAGER);
    static const int64_t expected[] = {0, 0, 1, 2, 3, 4, 3, 1};
    cr_assert_eq(t.n_steps, COUNT_OF(expected));
    for (uint32_t step = 0; step < t.n_steps; step++)
        cr_assert_eq(t.live[step], expected[step] * KIB, "step %u", step);
    cr_assert_str_eq(timeline_node(&t, t.peak_step)->name, "c");
    cr_assert_eq(t.at_peak[MEMORY_TEMPORARY], 4 * KIB);
}

Test(memory, a_fused_kernel_has_no_temporaries_and_reuses_its_input) {
    cr_assert_eq(timeline_of(chain, MEMORY_INDUCTOR).peak_bytes, KIB);
}

Test(memory, an_inlined_value_keeps_its_operands_alive_instead) {
    Timeline t = timeline_of("def forward(self, x: " SQUARE ", w: " SQUARE "):\n"
                             "    h: " SQUARE ATEN "mm.default(x, w)\n"
                             "    k: " SQUARE ATEN "mm.default(w, x)\n"
                             "    sum: " SQUARE ATEN "add.Tensor(h, k)\n"
                             "    m: " SQUARE ATEN "mm.default(x, x)\n"
                             "    y: " SQUARE ATEN "mul.Tensor(sum, m)\n"
                             "    return (y,)\n",
                             MEMORY_INDUCTOR);
    cr_assert_eq(t.peak_bytes, 3 * KIB);
    cr_assert_str_eq(timeline_node(&t, t.peak_step)->name, "m");
}

#define QUERY "\"bf16[1, 4, 16, 8][512, 128, 8, 1]cuda:0\""
#define KEY "\"bf16[1, 2, 16, 8][256, 128, 8, 1]cuda:0\""

Test(memory, attentions_backward_has_a_workspace_on_a_gpu) {
    const char *text = "def forward(self, g: " QUERY ", q: " QUERY ", k: " KEY "):\n"
                       "    all = torch.ops.aten._scaled_dot_product_flash_attention_backward"
                       ".default(g, q, k, k, q, q, None, None, 16, 16, 0.0, True, q, q)\n"
                       "    dq: " QUERY " = all[0]\n"
                       "    dk: " KEY " = all[1]\n"
                       "    dv: " KEY " = all[2]\n"
                       "    return (dq, dk, dv)\n";
    cr_assert_eq(timeline_of(text, MEMORY_EAGER).peak_bytes, 2 * KIB);
    cr_assert_eq(timeline_of(text, MEMORY_INDUCTOR).peak_bytes, 6 * KIB);
}

Test(memory, a_slice_pins_all_of_its_base) {
    Timeline t = timeline_of("def forward(self, x: " SQUARE "):\n"
                             "    h: " SQUARE ATEN "sin.default(x)\n"
                             "    row: \"f32[16][1]cpu\"" ATEN "select.int(h, 0, 0)\n"
                             "    y: " SQUARE ATEN "cos.default(x)\n"
                             "    return (row, y)\n",
                             MEMORY_EAGER);
    cr_assert_eq(t.at_peak[MEMORY_OUTPUT], 2 * KIB);
}

Test(memory, the_backward_frees_what_was_saved_and_keeps_its_gradients) {
    Module *module = test_load("def forward(self, primals_1: " SQUARE ", tangents_1: " SQUARE "):\n"
                               "    h: " SQUARE ATEN "mm.default(primals_1, primals_1)\n"
                               "    y: " SQUARE ATEN "mm.default(h, primals_1)\n"
                               "    g: " SQUARE ATEN "mm.default(tangents_1, h)\n"
                               "    grad: " SQUARE ATEN "mm.default(g, primals_1)\n"
                               "    return (y, grad)\n");
    cr_assert_eq(test_run(module, "partition"), STATUS_OK, "%s", test_diagnostics());
    Arena *arena = test_context()->arena;
    Timeline t = memory_timeline(arena, module->forward, module->backward, MEMORY_EAGER);
    cr_assert_eq(t.saved_bytes, KIB);
    cr_assert_eq(t.peak_bytes, 3 * KIB);
    cr_assert_str_eq(timeline_node(&t, t.peak_step)->name, "g");
    cr_assert_eq(t.at_peak[MEMORY_SAVED], KIB);
    cr_assert_eq(timeline_of_class(arena, &t, MEMORY_SAVED)[t.peak_step + 1], 0);
    cr_assert_eq(timeline_of_class(arena, &t, MEMORY_GRADIENT)[t.n_steps - 1], KIB);
}

Test(memory, absurd_sizes_saturate) {
    const char *vast = "\"f64[40000000, 200000000][200000000, 1]cpu\"";
    Buf text = {.arena = test_context()->arena}, outputs = text;
    buf_printf(&text, "def forward(self, x: %s):\n", vast);
    for (int i = 0; i < 200; i++) {
        buf_printf(&text, "    v%d: %s" ATEN "sin.default(x)\n", i, vast);
        buf_printf(&outputs, "v%d, ", i);
    }
    buf_printf(&text, "    return (%s)\n", buf_text(&outputs));
    cr_assert_eq(timeline_of(buf_text(&text), MEMORY_EAGER).peak_bytes, INT64_MAX);
}
