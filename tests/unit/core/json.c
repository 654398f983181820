#include "tests/unit/harness.h"

#include "support/file.h"
#include "write/json.h"

#include <stdlib.h>

static const char *written(const Module *module) {
    Buf out = {.arena = module->ctx->arena};
    json_write_module(&out, module);
    return buf_text(&out);
}

static const char *contents(const char *path) {
    Bytes bytes;
    cr_assert_eq(file_read(test_context()->arena, &test_context()->diags, path, &bytes), STATUS_OK);
    return bytes.data;
}

// These samples stand for the files that users hold. They must never be regenerated.
Test(json, version_1_opens_whole) {
    const char *text = contents("testdata/format/v1.json");
    Module *module = test_load(text);
    cr_assert_str_eq(written(module), text);
    const Graph *g = module->main;
    cr_assert_eq(value_int(node_arg(&g->nodes[test_node(g, "tail")], "end"), 0), INT64_MAX);
    const Node *scaled = &g->nodes[test_node(g, "scaled")];
    cr_assert_eq(value_number(node_arg(scaled, "by"), 0), 0.1 + 0.2);
    cr_assert_eq(node_mark(scaled, 0), MARK_IN_PLACE);
    cr_assert_str_eq(g->nodes[test_node(g, "launch")].detail->kernel->name, "fill");
    assert_contains(module->extra, "12345678901234567890");
}

Test(json, version_1_halves_open_whole) {
    const char *text = contents("testdata/format/v1-partitioned.json");
    Module *module = test_load(text);
    cr_assert_str_eq(written(module), text);
    cr_assert_eq(module->backward->nodes[0].role, ROLE_SAVED);
}

Test(json, unknown_members_survive_passes) {
    Module *module = test_load_file("testdata/format/v1.json");
    cr_assert_eq(test_run(module, "dce,cse"), STATUS_OK, "%s", test_diagnostics());
    const char *text = written(module);
    assert_contains(text, "\"colour\":[1.50,\"red\"]");
    assert_contains(text, "\"traced_by\":\"hand\"");
}

Test(json, tables_may_follow_the_graphs) {
    Module *module =
        test_load("{ \"graphs\": [ { \"nodes\": [\n"
                  "  { \"type\": 0, \"op\": \"input\", \"name\": \"x\" },\n"
                  "  { \"args\": [ \"%x\" ], \"name\": \"out\", \"op\": \"output\" } ] } ],\n"
                  "  \"types\": [ { \"sizes\": [ 3 ], \"dtype\": \"int8\" } ],\n"
                  "  \"version\": 1, \"format\": \"graphopt\" }");
    cr_assert_eq(type_bytes_hint(module->ctx, module->main->nodes[0].type), 3);
}

// Two nodes of each kind, whose lines differ only in names and modules. `gap` starts each line.
static const char *twins(const char *gap) {
    static const char *const kinds[] = {
        "\"args\":[\"%$\",[\"%y\",1]],\"module\":#",
        "\"module\":#,\"args\":[\"%$\"]",
        "\"args\":[\"%$\"],\"kwargs\":{\"a\":\"%y\",\"module\":#}",
        "\"kwargs\":{\"a\":\"%$\"},\"args\":[\"%x\"]",
        "\"kwargs\":{\"a\":\"%$\",\"b\":\"%x\"},\"kwargs_order\":[\"b\",\"a\"]",
        "\"args\":[\"%y\",{\"str\":\"%$\"}]",
        "\"args\":[\"\\u0025$\",{\"str\":\"%$\"}]",
        "\"args\":[\"%$\"],\"target\":\"%$\",\"module\":#e0,\"tag\":\"is_forward\"",
        "\"args\":[\"%$\"],\"module\":#,\"later\":{\"a\":1,\"module\":#}",
    };
    Buf text = {.arena = test_context()->arena};
    buf_puts(&text, "{\"format\":\"graphopt\",\"version\":1,\"modules\":[\"m\",\"n\"],\"graphs\":[{"
                    "\"nodes\":[\n{\"name\":\"x\",\"op\":\"input\"},\n{\"name\":\"y\",\"op\":"
                    "\"input\"},\n{\"name\":\"tangents_1\",\"op\":\"input\"},\n");
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        buf_printf(&text, "{%s\"name\":\"n%zu\",\"op\":\"f.g\",", gap, i);
        for (const char *c = kinds[i / 2]; *c; c++)
            buf_add(&text, *c == '$' ? &"xy"[i % 2] : *c == '#' ? &"01"[i % 2] : c, 1);
        buf_puts(&text, "},\r\n");
    }
    buf_puts(&text, "{\"name\":\"out\",\"op\":\"output\"}]}]}");
    return buf_text(&text);
}

Test(json, a_line_that_repeats_another_reads_as_it_would_alone) {
    Module *quick = test_load(twins(""));
    cr_assert_str_eq(written(quick), written(test_load(twins(" "))));
    cr_assert_eq(quick->main->nodes[2].role, ROLE_TANGENT);
    cr_assert_eq(quick->main->nodes[test_node(quick->main, "n1")].line, 6);
}

static Value random_value(unsigned *seed, uint32_t depth) {
    Context *ctx = test_context();
    static const char *const texts[] = {"", "%x", "a\"b\\", "\n\t\x01", "\xe2\x82\xac"};
    union {
        uint64_t bits;
        double number;
    } any = {(uint64_t)rand_r(seed) << 33 ^ (uint64_t)rand_r(seed) << 11 ^ (uint64_t)rand_r(seed)};
    switch (rand_r(seed) % (depth < 3 ? 7 : 5)) {
    case 0:
        return INT_VALUE((int64_t)any.bits >> rand_r(seed) % 64);
    case 1:
        return FLOAT_VALUE(any.number);
    case 2:
        return string_value(ctx, texts[rand_r(seed) % COUNT_OF(texts)]);
    case 3:
        return NODE_VALUE(0);
    case 4:
        return any.bits & 1 ? NONE_VALUE : BOOL_VALUE(any.bits & 2);
    default: {
        Value list = {.kind = any.bits & 1 ? VALUE_LIST : VALUE_TUPLE};
        for (int count = rand_r(seed) % 4; count > 0; count--)
            value_push(ctx, &list, random_value(seed, depth + 1));
        return list;
    }
    }
}

static Module *random_module(void) {
    Context *ctx = test_context();
    Module *module = module_new(ctx, "random");
    Graph *g = graph_new(module, GRAPH_PLAIN, NULL);
    graph_add(g, &(Node){intern(ctx, "x"), op_get(ctx, "input")}, EMPTY_LIST, EMPTY_DICT);
    for (unsigned seed = 7; g->count < 1500;) {
        Value kwargs = EMPTY_DICT;
        dict_put(ctx, &kwargs, "key", random_value(&seed, 0));
        graph_add(g, &(Node){.op = op_get(ctx, "demo.f.default")}, LIST_OF(random_value(&seed, 0)),
                  kwargs);
    }
    graph_finish(g, LIST_OF(NODE_VALUE(1)));
    module->main = g;
    return module;
}

// Calls are interned, so equal pointers mean equal arguments, bit for bit.
static void assert_same_calls(const Graph *a, const Graph *b) {
    cr_assert_eq(a->count, b->count);
    for (NodeId n = 0; n < a->count; n++)
        if (a->nodes[n].call != b->nodes[n].call)
            cr_assert_fail("node %s differs", a->nodes[n].name);
}

Test(json, random_arguments_round_trip) {
    Module *module = random_module();
    assert_same_calls(module->main, test_load(written(module))->main);
}

Test(json, random_arguments_round_trip_through_text_too) {
    Module *module = random_module();
    assert_same_calls(module->main, test_load(test_listing(module->main))->main);
}

#define MODULE(types, nodes)                                                                       \
    "{\"format\":\"graphopt\",\"version\":1,\"types\":[" types "],\"graphs\":[{\"nodes\":[\n"      \
    "{\"name\":\"x\",\"op\":\"input\"},\n" nodes ",\n{\"name\":\"output\",\"op\":\"output\"}]}]}"

Test(json, each_fault_gets_one_error_with_its_place) {
    static const char *const cases[][3] = {
        {MODULE("", "{\"name\":\"a\",\"op\":\"aten.neg.default\",\"args\":[\"%a\"]}"),
         "test:3:1:", "[use-before-definition]"},
        {MODULE("", "{\"name\":\"a\",\"op\":\"f.g\",\"args\":[\"%x\"]},\n"
                    "{\"name\":\"b\",\"op\":\"f.g\",\"args\":[\"%b\"]}"),
         "test:4:1:", "[use-before-definition]"},
        {MODULE("", "{\"name\":\"a\" \"op\":\"input\"}"), "test:3:13:", "[bad-json]"},
        {MODULE("", "{\"name\":\"x\",\"op\":\"input\"}"), "test:3:1:", "[duplicate-name]"},
        {MODULE("", "{\"name\":\"a b\",\"op\":\"input\"}"), "test:3:1:", "[bad-name]"},
        {MODULE("", "{\"name\":\"a\",\"op\":\"input\",\"type\":0}"), "test:3:1:", "[bad-index]"},
        {MODULE("", "{\"name\":\"a\",\"op\":\"f.g\",\"args\":[0.5]}"),
         "test:3:1:", "[bad-argument]"},
        {MODULE("", "{\"name\":\"a\",\"op\":\"aten.view.default\"}"),
         "test:3:1:", "[bad-arguments]"},
        {MODULE("",
                "{\"name\":\"a\",\"op\":\"aten.mm.default\",\"args\":[\"%x\"],\"in_place\":[0]}"),
         "test:3:1:", "[bad-mark]"},
        {MODULE("{\"dtype\":\"float32\",\"sizes\":[4294967296,4294967296]}",
                "{\"name\":\"a\",\"op\":\"input\",\"type\":0}"),
         "test:3:1:", "[bad-type]"},
        {"{\"format\":\"graphopt\",\"version\":2}", "test:1:32:", "[newer-format]"},
        {"{\"format\":\"graphopt\",\n\"version\":1,\"graphs\":[{\"nodes\":[{\"na",
         "test:2:", "[cut-short]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Module *module;
        test_context()->diags.list.count = 0;
        cr_expect_eq(test_try_load(cases[i][0], &module), STATUS_BAD_INPUT);
        const char *said = test_diagnostics();
        cr_expect(test_context()->diags.list.count == 1 && text_starts(said, cases[i][1]) &&
                      strstr(said, cases[i][2]),
                  "expected %s %s in: %s", cases[i][1], cases[i][2], said);
    }
}
