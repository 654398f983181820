#include "tests/unit/harness.h"

#include "support/linediff.h"
#include "support/units.h"

#include <math.h>

static Buf new_buf(void) {
    return (Buf){.arena = test_context()->arena};
}

Test(support, floats_print_as_python_prints_them) {
    static const struct {
        double value;
        const char *text;
    } cases[] = {
        {1, "1.0"},       {-0.0, "-0.0"},      {0.1 + 0.2, "0.30000000000000004"},
        {1e-5, "1e-05"},  {0.0001, "0.0001"},  {1e15, "1000000000000000.0"},
        {1e16, "1e+16"},  {5e-324, "5e-324"},  {-3.4028234663852886e38, "-3.4028234663852886e+38"},
        {120.5, "120.5"}, {-INFINITY, "-inf"}, {NAN, "nan"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Buf out = new_buf();
        buf_float(&out, cases[i].value);
        cr_expect_str_eq(buf_text(&out), cases[i].text);
    }
}

Test(support, sizes_take_binary_and_decimal_units) {
    int64_t bytes;
    cr_assert(parse_size("512MiB", &bytes) && bytes == 512 << 20);
    cr_assert(parse_size("1.5 GB", &bytes) && bytes == 1500000000);
    cr_assert(parse_size("2g", &bytes) && bytes == (int64_t)2 << 30);
    cr_assert(parse_size("9007199254740993", &bytes) && bytes == 9007199254740993);
    static const char *const wrong[] = {"", "-1", "GiB", "8 gigs", "1e30", "9999999PiB", "1.2.3"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        cr_expect(!parse_size(wrong[i], &bytes), "%s", wrong[i]);
    cr_assert(text_is(format_bytes(1536).text, "1.5 KiB"));
    cr_assert(text_is(format_bytes((1 << 20) - 1).text, "1.0 MiB"));
    cr_assert(text_is(format_count(-1234567).text, "-1,234,567"));
}

Test(support, integers_do_not_wrap) {
    int64_t value;
    cr_assert(parse_int("-9223372036854775808", 20, &value) && value == INT64_MIN);
    cr_assert_not(parse_int("9223372036854775808", 19, &value));
    cr_assert_not(parse_int("-", 1, &value));
}

Test(support, foreign_text_cannot_break_json_or_a_terminal) {
    const char *text = "a\"\\\n\x1b[2J\xff\xc3\xa9";
    Buf json = new_buf(), shown = new_buf();
    buf_json_string(&json, text, strlen(text));
    buf_printable(&shown, text);
    cr_assert_str_eq(buf_text(&json), "\"a\\\"\\\\\\n\\u001b[2J\xef\xbf\xbd\xc3\xa9\"");
    cr_assert_str_eq(buf_text(&shown), "a\"\\\n\\x1b[2J\\xff\xc3\xa9");
}

Test(support, a_diff_has_numbered_hunks) {
    Buf out = new_buf();
    cr_assert_not(linediff_write(&out, "a\nb\n", "a\nb\n", 1));
    cr_assert(linediff_write(&out, "a\nb\nc\nd\ne\nf\ng\n", "a\nB\nc\nd\ne\nf\ng\nh\n", 1));
    cr_assert_str_eq(buf_text(&out), "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n@@ -7,1 +7,2 @@\n g\n+h\n");
}

static void count_release(void *counter) {
    ++*(int *)counter;
}

Test(support, freeing_an_arena_releases_what_is_below_it) {
    int released = 0;
    Arena *parent = arena_new(test_context()->arena), *first = arena_new(parent);
    arena_defer(arena_new(arena_new(parent)), count_release, &released);
    arena_defer(first, count_release, &released);
    arena_free(first);
    cr_assert_eq(released, 1);
    arena_free(parent);
    cr_assert_eq(released, 2);
}

Test(support, maps_keep_their_entries_as_they_grow) {
    Map map = {0};
    for (uint32_t i = 0; i < 100000; i++)
        map_put(test_context()->arena, &map, (uint64_t)i << 32, i);
    uint32_t found = 0;
    for (uint32_t i = 0; i < 100000; i++)
        found += map_get(&map, (uint64_t)i << 32) == i;
    cr_assert_eq(found, 100000);
    cr_assert_eq(map_get(&map, 1), MAP_NONE);
}
