#include "tests/unit/read/support.h"

static Buf new_buf(void) {
    return (Buf){.arena = test_context()->arena};
}

const char *file_text(const char *path) {
    Bytes bytes;
    cr_assert_eq(file_read(test_context()->arena, &test_context()->diags, path, &bytes), STATUS_OK);
    return bytes.data;
}

const char *text_of(const char *format, ...) {
    Buf out = new_buf();
    va_list args;
    va_start(args, format);
    buf_vprintf(&out, format, args);
    va_end(args);
    return buf_text(&out);
}

const char *replaced(const char *text, const char *from, const char *to) {
    Buf out = new_buf();
    assert_contains(text, from);
    for (const char *at; (at = strstr(text, from)); text = at + strlen(from))
        buf_printf(&out, "%.*s%s", (int)(at - text), text, to);
    buf_puts(&out, text);
    return buf_text(&out);
}

const char *prefixed(const char *text, const char *format) {
    Buf out = new_buf();
    for (int number = 1; *text; number++) {
        const char *end = strchrnul(text, '\n');
        buf_printf(&out, format, number, number);
        buf_printf(&out, "%.*s\n", (int)(end - text), text);
        text = end + (*end != 0);
    }
    return buf_text(&out);
}

Input open_bytes(Bytes bytes) {
    Input input;
    cr_assert_eq(input_open(test_context(), "test", bytes, &input), STATUS_OK, "%s",
                 test_diagnostics());
    return input;
}

Module *load_graph(const Input *input, uint32_t index) {
    Module *module;
    cr_assert_eq(input_load(input, index, &module), STATUS_OK, "%s", test_diagnostics());
    return module;
}

const char *listing_of(const char *text) {
    return test_listing(test_load(text)->main);
}

const char *error_of(const char *text) {
    Module *module;
    test_context()->diags.list.count = 0;
    cr_assert_eq(test_try_load(text, &module), STATUS_BAD_INPUT, "loaded:\n%s", text);
    return test_diagnostics();
}

const char *type_of(const Module *module, const char *node) {
    Buf out = new_buf();
    type_print(&out, module->ctx, module->main->nodes[test_node(module->main, node)].type);
    return buf_text(&out);
}
