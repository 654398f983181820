// Text from a graph cannot leave the Python string, comment or call that it is put in.
#include "write/fx/python.h"
#include "tests/unit/harness.h"

static bool enclosed(const char *text) {
    return python_is_enclosed(text, strlen(text));
}

Test(python, strings_and_comments_stay_on_their_line) {
    Buf out = {.arena = test_context()->arena};
    const char text[] = "it's\\\n\r\xff\xc3\xa9";
    python_string(&out, text, strlen(text), '\'');
    cr_assert_str_eq(buf_text(&out), "'it\\'s\\\\\\n\\x0d\\xff\xc3\xa9'");
    out.size = 0;
    python_comment(&out, text);
    cr_assert_str_eq(buf_text(&out), "it's\\   \xc3\xa9");
}

Test(python, attributes_that_are_not_identifiers_use_getattr) {
    Buf out = {.arena = test_context()->arena};
    buf_puts(&out, "x = self");
    python_attributes(&out, strlen("x = "), "layers.0.in.weight");
    cr_assert_str_eq(buf_text(&out), "x = getattr(getattr(self.layers, \"0\"), \"in\").weight");
}

Test(python, only_one_whole_expression_is_enclosed) {
    cr_assert(enclosed("f(a, [b], k=')')"));
    const char *const open[] = {"", "a, b", "a)", "(a", "(a]", "'a", "a # b", "a; b", "a\nb", "*a"};
    for (size_t i = 0; i < COUNT_OF(open); i++)
        cr_assert_not(enclosed(open[i]), "%s", open[i]);
}
