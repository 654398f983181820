#include "tests/unit/harness.h"
#include "tools/graphopt/command.h"

#define CASES "testdata/cases/partition/"
#define HALVES "testdata/halves/"

static const char *explain(Status expected, const char *const *words) {
    const char *argv[8] = {"explain"};
    int argc = 1;
    while (*words)
        argv[argc++] = *words++;
    Cli *cli = cli_new(test_context(), "graphopt");
    cr_assert_eq(cli_run(cli, argc, argv), expected, "%s", test_diagnostics());
    return buf_text(&cli->out);
}

#define EXPLAIN(status, ...) explain(status, (const char *const[]){__VA_ARGS__, NULL})

Test(explain, a_saved_node_and_the_cost_of_recomputing_it) {
    const char *text = EXPLAIN(STATUS_OK, "mm", CASES "recomputes-what-fuses.case");
    assert_contains(text, "partition: saved (16.0 KiB): mm does not fuse into its users");
    assert_contains(text, "the other choice, --recompute=mm:");
    assert_contains(text, "-16.0 KiB");
    assert_contains(text, "+524.3 kFLOP");
}

Test(explain, a_recomputed_node_and_the_cost_of_saving_it) {
    const char *text = EXPLAIN(STATUS_OK, "sin", CASES "recomputes-what-fuses.case");
    assert_contains(text, "partition: recomputed (16.0 KiB): it fuses");
    assert_contains(text, "the other choice, --save=sin:");
    assert_contains(text, "+16.0 KiB");
}

Test(explain, a_choice_that_would_be_wrong) {
    const char *text = EXPLAIN(STATUS_OK, "add", CASES "updated-buffer.case");
    assert_contains(text, "copy_ overwrites memory that it reads");
    assert_contains(text, "not possible:");
    assert_lacks(test_diagnostics(), "error");
}

Test(explain, a_node_without_a_decision) {
    const char *text = EXPLAIN(STATUS_OK, "mul_1", CASES "updated-buffer.case");
    assert_contains(text, "backward: it uses tangents_1");
    assert_contains(text, "only the backward has it");
}

Test(explain, a_node_that_is_saved_as_its_views) {
    const char *text = EXPLAIN(STATUS_OK, "mm", CASES "parts-of-a-split-are-saved.case");
    assert_contains(text, "it is saved in the form of getitem");
    assert_contains(text, "no longer saved:\n    32.0 KiB  mm");
}

Test(explain, a_misspelt_node) {
    EXPLAIN(STATUS_BAD_INPUT, "mul1", CASES "updated-buffer.case");
    assert_contains(test_diagnostics(), "did you mean mul");
}

Test(explain, where_the_bytes_go) {
    const char *text = EXPLAIN(STATUS_OK, "--top=2", "testdata/models/gpt.json");
    assert_contains(text, "4 x  blocks.*.mlp.up");
    assert_contains(text, "saved by source line:");
    assert_contains(text, "hidden = self.up(x)");
    assert_contains(text, "more (--top=0 shows all)");
}

Test(explain, halves_that_pytorch_made) {
    const char *text =
        EXPLAIN(STATUS_OK, "--backward=" HALVES "backward.txt", HALVES "forward.txt");
    assert_contains(text, "saved: 16.0 KiB in 1 tensor");
}

Test(explain, how_their_saved_set_differs) {
    const char *text = EXPLAIN(STATUS_OK, "--forward=" HALVES "forward.txt",
                               "--backward=" HALVES "backward.txt", HALVES "joint.txt");
    assert_contains(text, "only graphopt saves:\n       256 B");
    assert_contains(text, "only the given halves save:\n    16.0 KiB  mm");
}

Test(explain, halves_the_wrong_way_round) {
    EXPLAIN(STATUS_BAD_INPUT, "--backward=" HALVES "forward.txt", HALVES "backward.txt");
    assert_contains(test_diagnostics(), "halves-do-not-match");
}
