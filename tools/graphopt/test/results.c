// The results of a suite: for a person, as TAP, and as JUnit XML.
#include "tools/graphopt/test/suite.h"

static bool has_failed(const SuiteCase *entry) {
    return entry->verdict == CASE_FAILED || entry->verdict == CASE_MALFORMED;
}

// Control characters from a case must not drive the terminal.
static void write_indented(Buf *out, const char *indent, const char *text) {
    for (bool at_start = true; *text; at_start = *text++ == '\n') {
        if (at_start)
            buf_puts(out, indent);
        bool control = (unsigned char)*text < ' ' && *text != '\n' && *text != '\t';
        buf_putc(out, control ? '?' : *text);
        if (!text[1] && *text != '\n')
            buf_putc(out, '\n');
    }
}

void suite_write_text(Buf *out, const Suite *suite, bool verbose) {
    static const char *const labels[] = {"PASS", "FAIL", "MALFORMED", "UPDATED"};
    static const char *const words[] = {"passed", "failed", "malformed", "updated"};
    for (uint32_t i = 0; i < suite->entries.count; i++) {
        const SuiteCase *entry = &suite->entries.items[i];
        if (entry->verdict != CASE_PASSED || verbose)
            buf_printf(out, "%s %s\n", labels[entry->verdict], entry->path);
        if (has_failed(entry)) {
            write_indented(out, "  ", entry->report);
            buf_putc(out, '\n');
        }
    }
    for (uint32_t verdict = 0; verdict < COUNT_OF(words); verdict++)
        if (verdict == CASE_PASSED || suite->counts[verdict])
            buf_printf(out, "%s%u %s", verdict ? ", " : "", suite->counts[verdict], words[verdict]);
    buf_putc(out, '\n');
}

void suite_write_tap(Buf *out, const Suite *suite) {
    buf_printf(out, "TAP version 13\n1..%u\n", suite->entries.count);
    for (uint32_t i = 0; i < suite->entries.count; i++) {
        const SuiteCase *entry = &suite->entries.items[i];
        buf_printf(out, "%s %u - ", has_failed(entry) ? "not ok" : "ok", i + 1);
        for (const char *c = entry->path; *c; c++) {
            if (*c == '#' || *c == '\\')
                buf_putc(out, '\\');
            buf_putc(out, (unsigned char)*c < ' ' ? '?' : *c);
        }
        buf_putc(out, '\n');
        if (has_failed(entry))
            write_indented(out, "# ", entry->report);
    }
}

// What XML has no character for becomes a question mark.
static void write_xml(Buf *out, const char *text, size_t size) {
    for (size_t i = 0, length; i < size; i += length ? length : 1) {
        length = utf8_length(text + i, size - i);
        bool control = (unsigned char)text[i] < ' ' && text[i] != '\n' && text[i] != '\t';
        if (strchr("<>&\"", text[i]))
            buf_printf(out, "&#%d;", text[i]);
        else if (!length || control || text_starts(text + i, "\xEF\xBF\xBE") ||
                 text_starts(text + i, "\xEF\xBF\xBF"))
            buf_putc(out, '?');
        else
            buf_add(out, text + i, length);
    }
}

static void write_test_case(Buf *out, const SuiteCase *entry) {
    const char *slash = strrchr(entry->path, '/'), *name = slash ? slash + 1 : entry->path;
    int64_t milliseconds = (int64_t)(entry->seconds * 1000);
    buf_puts(out, "    <testcase classname=\"");
    write_xml(out, slash ? entry->path : ".", slash ? (size_t)(slash - entry->path) : 1);
    buf_puts(out, "\" name=\"");
    write_xml(out, name, strlen(name));
    buf_printf(out, "\" time=\"%lld.%03d\"", (long long)(milliseconds / 1000),
               (int)(milliseconds % 1000));
    if (!has_failed(entry)) {
        buf_puts(out, "/>\n");
        return;
    }
    const char *element = entry->verdict == CASE_FAILED ? "failure" : "error";
    buf_printf(out, ">\n      <%s message=\"", element);
    write_xml(out, entry->report, strcspn(entry->report, "\n"));
    buf_puts(out, "\">");
    write_xml(out, entry->report, strlen(entry->report));
    buf_printf(out, "</%s>\n    </testcase>\n", element);
}

void suite_write_junit(Buf *out, const Suite *suite) {
    buf_printf(out,
               "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
               "  <testsuite name=\"graphopt\" tests=\"%u\" failures=\"%u\" errors=\"%u\">\n",
               suite->entries.count, suite->counts[CASE_FAILED], suite->counts[CASE_MALFORMED]);
    for (uint32_t i = 0; i < suite->entries.count; i++)
        write_test_case(out, &suite->entries.items[i]);
    buf_puts(out, "  </testsuite>\n</testsuites>\n");
}
