// The TTIR parser and the access analysis, on text that Triton's interpreter cannot run.
#include "tests/unit/harness.h"
#include "triton/ttir.h"

#define KERNEL(body)                                                                               \
    "module {\n"                                                                                   \
    "  tt.func public @k(%a: !tt.ptr<f32>, %b: !tt.ptr<f32> {tt.divisibility = 16 : i32}, "        \
    "%n: i32) attributes {noinline = false} {\n"                                                   \
    "    %v = tt.load %a : !tt.ptr<f32>\n" body "    tt.return\n  }\n"

static TtirModule parse(const char *text) {
    return ttir_parse(test_context()->arena, text, strlen(text));
}

// A letter for each of %a and %b: ? if assumed written, else w if written, r if read, or -.
static const char *accesses(const char *text, const TtirConstant *known) {
    TtirModule module = parse(text);
    cr_assert_not_null(module.entry, "%s", module.error);
    TtirAccess found = ttir_access(test_context()->arena, module.entry, known);
    char *letters = NEW(test_context()->arena, char, 3);
    for (int i = 0; i < 2; i++) {
        unsigned bits = found.arguments[i];
        letters[i] = bits & ACCESS_ASSUMED ? '?' : bits & ACCESS_WRITE ? 'w' : bits ? 'r' : '-';
    }
    return letters;
}

Test(ttir, reads_names_and_locations) {
    const char *text = "#loc = loc(\"a {.py\":1:0)\n" KERNEL(
        "    tt.print \"100% } // \\\" {\" {hex = false} : %v : f32 loc(#loc)\n"
        "    %p-1 = tt.addptr %b, %n : !tt.ptr<f32>, i32 loc(#loc)\n"
        "    tt.store %p-1, %v : !tt.ptr<f32> loc(\"v\"(#loc))\n") "} loc(#loc)\n";
    cr_assert_str_eq(accesses(text, NULL), "rw");
}

Test(ttir, follows_block_pointers) {
    const char *text = KERNEL("    %p = tt.make_tensor_ptr %b, [%n], [%n], [%n] {order = "
                              "array<i32: 0>} : <tensor<8xf32>>\n"
                              "    %q = tt.advance %p, [%n] : <tensor<8xf32>>\n"
                              "    tt.store %q, %v : !tt.ptr<tensor<8xf32>>\n") "}";
    cr_assert_str_eq(accesses(text, NULL), "rw");
}

Test(ttir, follows_a_branch_backwards) {
    const char *text = KERNEL("    cf.br ^bb1(%b : !tt.ptr<f32>)\n"
                              "  ^bb1(%p: !tt.ptr<f32>):  // 2 preds\n"
                              "    tt.store %p, %v : !tt.ptr<f32>\n"
                              "    cf.cond_br %n, ^bb1(%a : !tt.ptr<f32>), ^bb2\n"
                              "  ^bb2:\n") "}";
    cr_assert_str_eq(accesses(text, NULL), "ww");
}

Test(ttir, trusts_only_pure_assembly_on_plain_values) {
#define ASSEMBLY(pure, operand)                                                                    \
    KERNEL("    %r = tt.elementwise_inline_asm \"mov.b32 $0, $1;\" {constraints = \"=r,r\", "      \
           "pure = " pure "} " operand " : f32 -> f32\n")                                          \
    "}"
    cr_assert_str_eq(accesses(ASSEMBLY("true", "%v"), NULL), "r-");
    cr_assert_str_eq(accesses(ASSEMBLY("true", "%b"), NULL), "r?");
    cr_assert_str_eq(accesses(ASSEMBLY("false", "%v"), NULL), "??");
}

Test(ttir, assumes_the_worst_of_an_unknown_op) {
    cr_assert_str_eq(accesses(KERNEL("    tt.new_store %b, %v : f32\n") "}", NULL), "??");
}

Test(ttir, loses_an_address_that_is_scaled) {
    const char *text = KERNEL("    %i = tt.ptr_to_int %b : !tt.ptr<f32> -> i64\n"
                              "    %j = arith.muli %i, %n : i64\n"
                              "    %p = tt.int_to_ptr %j : i64 -> !tt.ptr<f32>\n"
                              "    tt.store %p, %v : !tt.ptr<f32>\n") "}";
    cr_assert_str_eq(accesses(text, NULL), "??");
}

Test(ttir, a_known_scalar_decides_a_branch) {
    const char *text = KERNEL("    %c2 = arith.constant 2 : i32\n"
                              "    %odd = arith.remsi %n, %c2 : i32\n"
                              "    %c0 = arith.constant 0 : i32\n"
                              "    %test = arith.cmpi ne, %odd, %c0 : i32\n"
                              "    scf.if %test {\n"
                              "      tt.store %b, %v : !tt.ptr<f32>\n"
                              "    } else {\n"
                              "    }\n") "}";
    cr_assert_str_eq(accesses(text, NULL), "rw");
    cr_assert_str_eq(accesses(text, (TtirConstant[3]){[2] = {TTIR_INT, 7}}), "rw");
    cr_assert_str_eq(accesses(text, (TtirConstant[3]){[2] = {TTIR_INT, 8}}), "r-");
}

Test(ttir, a_value_that_a_loop_changes_decides_nothing) {
    const char *text =
        KERNEL("    %c1 = arith.constant 1 : i32\n"
               "    %r = scf.for %i = %n to %n step %c1 iter_args(%k = %c1) -> (i32) : i32 {\n"
               "      %test = arith.cmpi sgt, %k, %c1 : i32\n"
               "      scf.if %test {\n"
               "        tt.store %b, %v : !tt.ptr<f32>\n"
               "      }\n"
               "      %next = arith.addi %k, %c1 : i32\n"
               "      scf.yield %next : i32\n"
               "    }\n") "}";
    cr_assert_str_eq(accesses(text, NULL), "rw");
}

Test(ttir, gives_up_on_recursion) {
    const char *text = KERNEL("    tt.call @f() : () -> ()\n") "  tt.func private @f() {\n"
                                                               "    tt.call @f() : () -> ()\n"
                                                               "    tt.call @f() : () -> ()\n"
                                                               "  }\n}";
    cr_assert_str_eq(accesses(text, NULL), "??");
}

Test(ttir, says_where_the_text_is_wrong) {
    assert_contains(parse(KERNEL("    tt.store %c, %v\n") "}").error, "line 4: undefined value %c");
    assert_contains(parse(KERNEL("    tt.store %v#1, %v\n") "}").error, "undefined value %v");
    assert_contains(parse(KERNEL("    tt.call @absent()\n") "}").error, "undefined function");
    assert_contains(parse(KERNEL("    cf.br ^absent\n") "}").error, "undefined block");
    assert_contains(parse(KERNEL("")).error, "ends inside");
    assert_contains(parse(KERNEL("") "}\n}").error, "unmatched");
    assert_contains(parse("").error, "no public function");
}

Test(ttir, survives_damage_to_any_line) {
    const Kernel *kernel = test_load_file("testdata/kernels/softmax.json")->kernels.items[1];
    Str ttir = value_text(dict_get(value_at(&kernel->configs, 0), "ttir"));
    size_t size = str_length(ttir), read = 0, refused = 0;
    for (size_t at = 0; at < size; at += 3) {
        Arena *arena = arena_new(test_context()->arena);
        char *text = NEW_COPY(arena, char, ttir, size);
        text[at] = "%^@{}\n\"=#:0"[at % 11];
        TtirModule module = ttir_parse(arena, text, size);
        if (module.entry)
            ttir_access(arena, module.entry, NULL);
        read += module.entry != NULL;
        refused += module.error != NULL;
        arena_free(arena);
    }
    cr_assert(read > 0 && refused > 0);
    cr_assert_eq(read + refused, (size + 2) / 3);
}
