// What happens to a dump on its way into a bug report must not change the graph.
#include "tests/unit/read/support.h"

#include <zlib.h>

static const char *clean(void) {
    return file_text(DUMPS "branch.joint.txt");
}

static void assert_same_graph(const char *text) {
    assert_text(listing_of(text), listing_of(clean()));
    assert_lacks(test_diagnostics(), "warning");
}

static void assert_same_bytes(Buf *bytes, const char *original) {
    Input input = open_bytes((Bytes){buf_text(bytes), bytes->size});
    assert_text(test_listing(load_graph(&input, 0)->main), listing_of(original));
}

Test(pasted, any_prefix) {
    static const char *const prefixes[] = {
        "> ",
        "> > ",
        "\t",
        "+",
        "# ",
        "%6d\t",
        "%d: ",
        "%3d | ",
        "run.log:%d:",
        "0: ",
        "[1,0]<stdout>:",
        "(RayTrainWorker pid=4242, ip=10.0.0.7) ",
        "2026-03-14T09:26:%02d.%07dZ ",
        "Mar 14 09:26:%02d host python[77]: ",
        "[ %d.%06d] ",
        "trainer-0-x7f2k  | ",
        "E       ",
        "%4d \xE2\x94\x82 ",
        "%6d\xE2\x86\x92",
        "\x1b_bk;t=%d\a",
        "\x1b]8;;file://a.py\x1b\\a.py:1\x1b]8;;\x1b\\ \x1b(B\x1b[m",
        "[2023-10-01 12:00:00,123] [0/0] torch._functorch.aot_autograd.__aot_graphs: [INFO] ",
        "\x1b[36m[rank3]:\x1b[0m I0314 09:26:53.589000 42 a/b.py:13] [2/1_1] [__aot_graphs] ",
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        assert_same_graph(prefixed(clean(), prefixes[i]));
}

Test(pasted, words_of_a_prefix_that_change) {
    static const char *const changes[][2] = {
        {"Mon Jan 31 23:59:59 host: ", "Tue Feb  1 00:00:00 host: "},
        {"11:59:59 AM ", "12:00:00 PM "},
    };
    const char *whole = clean(), *rest = strstr(whole, "        gt: ");
    const char *start = text_of("%.*s", (int)(rest - whole), whole);
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_same_graph(
            text_of("%s%s", prefixed(start, changes[i][0]), prefixed(rest, changes[i][1])));
    assert_same_graph(replaced(prefixed(clean(), "[a%03d] "), "[a007]", "[face]"));
}

Test(pasted, a_statement_with_another_prefix_is_not_dropped_silently) {
    test_load("INFO def forward(self, x: \"f32[4]\"):\n"
              "DEBUG    add_ = torch.ops.aten.add_.Tensor(x, 1)\n"
              "INFO     return (x,)\n");
    assert_contains(test_diagnostics(), ":2:1: warning: left out this statement");
}

Test(pasted, subgraphs_stay_when_the_class_line_is_lost) {
    Module *whole = test_load(clean()), *pasted = test_load(strstr(clean(), "    def forward"));
    cr_assert_gt(whole->subgraphs.count, 0);
    cr_assert_eq(pasted->subgraphs.count, whole->subgraphs.count);
}

Test(pasted, html_right_after_the_last_line) {
    const char *list = file_text(DUMPS "gate.nodes.txt");
    int length = (int)strlen(list) - text_ends(list, "\n");
    assert_text(listing_of(text_of("<pre>%.*s</pre>", length, list)), listing_of(list));
}

Test(pasted, wrapping_is_named) {
    Buf out = {.arena = test_context()->arena};
    int column = 0;
    for (const char *at = clean(); *at; at++) {
        if (column == 80 && *at != '\n') {
            buf_putc(&out, '\n');
            column = 0;
        }
        buf_putc(&out, *at);
        column = *at == '\n' ? 0 : column + 1;
    }
    Input input;
    Module *module;
    cr_assert(input_open(test_context(), "in", (Bytes){buf_text(&out), out.size}, &input) ||
              input_load(&input, 0, &module));
    assert_contains(test_diagnostics(), "many lines end at column 80");
}

Test(pasted, json_from_a_web_page) {
    const char *json = file_text("testdata/models/mlp.json");
    assert_text(listing_of(text_of("See:\n```json\n%s```\n", replaced(json, "\n{", "\n\xC2\xA0{"))),
                listing_of(json));
}

Test(pasted, prefix_names_rank_and_compile_id) {
    Module *module = test_load(prefixed(clean(), "[rank3]:I0314 09:26:53.5 42 a.py:13] [2/1_1] "));
    cr_assert_eq(module->rank, 3);
    assert_text(module->compile_id, "2/1_1");
}

// Takes `run` lines from each text in turn.
static Bytes interleaved(const char *a, const char *b, int run) {
    Buf out = {.arena = test_context()->arena};
    const char *texts[] = {a, b};
    for (int line = 0; *texts[0] || *texts[1]; line++) {
        const char **text = &texts[line / run % 2], *end = **text ? strchr(*text, '\n') + 1 : *text;
        buf_add(&out, *text, (size_t)(end - *text));
        *text = end;
    }
    return (Bytes){buf_text(&out), out.size};
}

Test(pasted, interleaved_ranks) {
    static const char *const writers[][2] = {
        {"[rank0]:", "[rank1]:"},
        {"0: ", "1: "},
        {"[default0]:12:00:%02d ", "[default1]:12:00:%02d "},
        {"I0314 09:26:53.589000 4242 a.py:1] ", "I0314 09:26:53.589000 4243 a.py:1] "},
    };
    const char *other = file_text(DUMPS "gate.joint.txt");
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        for (int run = 1; run < 9; run += 6) {
            Input input = open_bytes(
                interleaved(prefixed(clean(), writers[i][0]), prefixed(other, writers[i][1]), run));
            cr_assert_eq(input.graphs.count, 2, "%s", writers[i][0]);
            cr_assert_eq(input.graphs.items[1].rank, i < 3 ? 1 : -1);
            assert_text(test_listing(load_graph(&input, 0)->main), listing_of(clean()));
            assert_text(test_listing(load_graph(&input, 1)->main), listing_of(other));
        }
}

Test(pasted, ranks_without_prefixes_are_an_error) {
    const char *twice = replaced(
        clean(),
        "        gt: ", "        sum_1 = torch.ops.aten.sum.default(primals_1)\n        gt: ");
    assert_contains(error_of(twice), "[duplicate-name]");
}

Test(pasted, editors_and_terminals) {
    assert_same_graph(replaced(clean(), "\n", "\r\n"));
    assert_same_graph(replaced(clean(), "\n", "\r"));
    assert_same_graph(replaced(replaced(clean(), " ", "\xA0"), "\"", "\x94")); // Windows-1252
    assert_same_graph(replaced(clean(), "\n", "^M\n"));
    assert_same_graph(replaced(clean(), "\n", "  \n\n"));
    assert_same_graph(replaced(clean(), "    ", "\t"));
    assert_same_graph(replaced(clean(), " ", "\xC2\xA0"));
    assert_same_graph(replaced(clean(), "\"", "&quot;"));
    assert_same_graph(replaced(replaced(clean(), ": \"", ": \xE2\x80\x9C"), "\"", "\xE2\x80\x9D"));
    assert_same_graph(replaced(clean(), "f32", "\x1b[31mf32\x1b[0m"));
    assert_same_graph(replaced(clean(), "f32", "^[[31mf32^[[0m"));
    assert_same_graph(text_of("\xEF\xBB\xBF%s", clean()));
}

Test(pasted, lost_indentation_keeps_subgraphs) {
    assert_same_graph(replaced(clean(), "    ", ""));
}

Test(pasted, report_with_the_authors_model) {
    assert_same_graph(text_of("### Bug\n```python\nclass Net(nn.Module):\n"
                              "    def forward(self, x):\n        y = self.fc(x)\n"
                              "        return y.relu()\n```\nIt prints:\n```\n%s```\nreturn soon\n",
                              clean()));
}

Test(pasted, other_output_between_lines) {
    const char *noise =
        "\nWARNING: it's slow (again\nINFO: step=3, loss=2\n  warn_once(\n        gt: ";
    assert_text(listing_of(replaced(clean(), "\n        gt: ", noise)), listing_of(clean()));
    assert_contains(test_diagnostics(), "skipped 3 lines");
}

static Buf widened(const char *text, int width, bool big_endian, bool mark) {
    Buf out = {.arena = test_context()->arena};
    for (int i = -mark; i < 0 || text[i]; i++)
        for (int byte = 0; byte < width; byte++)
            buf_putc(&out, (char)((i < 0 ? 0xFEFF : text[i]) >>
                                  8 * (big_endian ? width - 1 - byte : byte)));
    return out;
}

Test(pasted, wide_encodings) {
    const char *texts[] = {clean(),
                           "{\"format\":\"graphopt\",\"version\":1,\"graphs\":[{\"slot\":"
                           "\"main\",\"nodes\":[{\"name\":\"x\",\"op\":\"input\"},{\"name\":"
                           "\"output\",\"op\":\"output\",\"args\":[\"%x\"]}]}]}"};
    for (int form = 0; form < 16; form++) {
        Buf bytes = widened(texts[form & 1], form & 2 ? 4 : 2, form & 4, form & 8);
        assert_same_bytes(&bytes, texts[form & 1]);
    }
    assert_text(listing_of(text_of("See:\n```json\n%s\n```\nThanks", texts[1])),
                listing_of(texts[1]));
    assert_contains(error_of(text_of("My graph\n%s", texts[1])), "other text precedes");
}

Test(pasted, half_a_surrogate_pair_in_a_comment) {
    const char *text = text_of("# ?\n%s", clean());
    Buf bytes = widened(text, 2, false, true);
    bytes.data[7] = '\xD8';
    assert_same_bytes(&bytes, clean());
}

static void add_gzip_member(Buf *out, const char *text, size_t size) {
    z_stream z = {.next_in = (Bytef *)text, .avail_in = (uInt)size};
    deflateInit2(&z, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    buf_reserve(out, size + 100);
    z.next_out = (Bytef *)out->data + out->size;
    z.avail_out = (uInt)size + 99;
    cr_assert_eq(deflate(&z, Z_FINISH), Z_STREAM_END);
    out->size += z.total_out;
    deflateEnd(&z);
}

Test(pasted, gzip) {
    Buf bytes = {.arena = test_context()->arena};
    add_gzip_member(&bytes, clean(), 100);
    add_gzip_member(&bytes, clean() + 100, strlen(clean()) - 100);
    assert_same_bytes(&bytes, clean());
    Input input;
    bytes.size -= 40;
    cr_assert(input_open(test_context(), "test", (Bytes){buf_text(&bytes), bytes.size}, &input));
    assert_contains(test_diagnostics(), "the gzip stream is cut short");
}

Test(pasted, errors_point_into_the_file_as_given) {
    const char *text = "junk\n"
                       "[rank0]: def forward(self, x: \"\x1b[31mf32\x1b[0m[2]\"):\n"
                       "[rank0]:     y: \"\x1b[31mf32\x1b[0m[2]\" = torch.ops.aten.neg.default(z)\n"
                       "[rank0]:     return y\n";
    assert_contains(error_of(text), ":3:64: error: `z` is used before it is defined");
}

Test(pasted, every_cut_says_so) {
    static const char *const files[] = {DUMPS "gate.joint.txt", DUMPS "gate.nodes.txt"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *text = file_text(files[i]), *last = strstr(strstr(text, "    return "), ", ");
        for (const char *end = strstr(text, "permute"); end <= last; end += 7)
            cr_assert(strstr(error_of(text_of("%.*s", (int)(end - text), text)), "[cut-short]"),
                      "at %d: %s", (int)(end - text), test_diagnostics());
    }
}

Test(pasted, cut_before_other_text) {
    const char *text = file_text(DUMPS "gate.joint.txt");
    text = text_of("%.*s\nAny idea?\nx = 3\n", (int)(strstr(text, "aten.sigmoid") - text), text);
    assert_contains(error_of(text), "[cut-short]");
    assert_contains(test_diagnostics(), "= torch.ops.\n");
}

Test(pasted, lines_left_out) {
    assert_contains(error_of(replaced(clean(), "        gt: ", "...\n        gt: ")),
                    "[cut-short]");
}

Test(pasted, fragments) {
    const char *text = "> a: \"f32[2]\" = torch.ops.aten.add.Tensor(x, y);  x = None\n"
                       "> b: \"f32[2]\" = torch.ops.aten.mul.Tensor(a, z)\n"
                       "> c: \"f32[2]\" = torch.ops.aten.mul.Ten";
    assert_contains(error_of(text), "--fragment reads what there is");
    test_option("fragment", NULL);
    const char *listing = listing_of(text);
    assert_contains(listing, "forward(self, x, y, z)");
    assert_contains(listing, "return (b,)");
    assert_contains(test_diagnostics(), "3 undefined names became inputs");
}

Test(pasted, no_graph) {
    assert_contains(error_of("It crashes.\nclass Net(nn.Module):\n  def forward(self, x):\n"
                             "    return softmax(x)\n"),
                    "TORCH_LOGS=\"aot_joint_graph");
    assert_contains(error_of(" \n"), "the file is empty");
    assert_contains(error_of(replaced(clean(), "\n", "\\n")), "inside a string");
    assert_contains(error_of("\x28\xb5\x2f\xfd..."), "zstd");
}
