// What the two passes say of each copy. The cases in testdata/ check what they do to it.
#include "../harness.h"

#define MATRIX "\"f32[8, 4][4, 1]cpu\""
#define HEAD                                                                                       \
    "def forward(self, x: " MATRIX ", i: \"i64[1][1]cpu\", v: \"f32[1, 4][4, 1]cpu\"):\n"          \
    "    y: " MATRIX " = torch.ops.aten.exp.default(x)\n"
#define PUT(into) "    new: " MATRIX " = torch.ops.aten.index_put.default(" into ", [i], v)\n"
#define CLONE(of) "    twin: " MATRIX " = torch.ops.aten.clone.default(" of ")\n"
#define SUB(a, b) "    out: " MATRIX " = torch.ops.aten.sub.Tensor(" a ", " b ")\n"
#define WRITE_BACK(from) "    back: " MATRIX " = torch.ops.aten.copy_.default(x, " from ")\n"

static Module *run(const char *passes, const char *text) {
    Module *module = test_load(text);
    cr_assert_eq(test_run(module, passes), STATUS_OK, "%s", test_diagnostics());
    return module;
}

static void expect(const Module *module, const char *node, Verdict verdict, int64_t bytes,
                   const char *other, const char *reason) {
    const Remark *found = NULL;
    for (uint32_t i = 0; i < module->remarks.count; i++)
        if (text_is(module->remarks.items[i].node, node))
            found = &module->remarks.items[i];
    cr_assert_not_null(found, "no remark on %s", node);
    cr_assert_eq(found->verdict, verdict, "%s: %s", node, found->reason);
    cr_assert_eq(found->bytes, bytes);
    cr_assert_str_eq(found->other, other);
    assert_contains(found->reason, reason);
}

Test(remarks, a_write_and_its_write_back_both_count) {
    Module *module = run("reinplace", HEAD PUT("x") WRITE_BACK("new") "    return (y,)\n");
    expect(module, "new", VERDICT_IN_PLACE, 128, "x", "writes x itself");
    expect(module, "back", VERDICT_REMOVED, 128, "new", "already lies in x");
}

Test(remarks, a_kept_copy_names_its_reader) {
    Module *module = run("reinplace", HEAD PUT("y") SUB("new", "y") "    return (out,)\n");
    expect(module, "new", VERDICT_COPY_KEPT, 128, "out", "out reads y later");
}

Test(remarks, a_moved_reader_names_the_write) {
    Module *module = run("reinplace", HEAD PUT("y") SUB("y", "x") "    return (new, out)\n");
    expect(module, "out", VERDICT_MOVED, 0, "new", "runs before new");
}

Test(remarks, an_input_is_the_callers) {
    Module *module = run("reinplace", HEAD PUT("x") SUB("new", "y") "    return (out,)\n");
    expect(module, "new", VERDICT_COPY_KEPT, 128, "x", "belongs to the caller");
}

Test(remarks, a_returned_operand_is_named) {
    Module *module = run("reinplace", HEAD PUT("y") SUB("new", "x") "    return (y, out)\n");
    expect(module, "new", VERDICT_COPY_KEPT, 128, "y", "y is returned");
}

Test(remarks, a_removed_clone_has_its_bytes) {
    Module *module = run("remove-clones", HEAD CLONE("y") SUB("twin", "y") "    return (out,)\n");
    expect(module, "twin", VERDICT_REMOVED, 128, "y", "can read y itself");
}

Test(remarks, a_kept_clone_names_its_alias) {
    Module *module = run("remove-clones", HEAD CLONE("y") "    return (y, twin)\n");
    expect(module, "twin", VERDICT_COPY_KEPT, 128, "y", "must not alias the output y");
}

Test(remarks, a_snapshot_names_the_write) {
    Module *module = run("remove-clones",
                         HEAD CLONE("x") WRITE_BACK("y") SUB("twin", "x") "    return (out,)\n");
    expect(module, "twin", VERDICT_COPY_KEPT, 128, "back", "back overwrites x");
}

Test(remarks, the_bisect_limit_counts_single_rewrites) {
    test_option("bisect-limit", "1");
    Module *module =
        run("remove-clones",
            HEAD CLONE("y") "    third: " MATRIX " = torch.ops.aten.clone.default(x)\n" SUB(
                "twin", "third") "    return (out,)\n");
    assert_contains(test_listing(module->main), "aten.sub.Tensor(y, third)");
}
