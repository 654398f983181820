// What DOT and SVG show, and the limits on layout.
#include "tests/unit/draw/support.h"

#include "draw/layout.h"
#include "draw/markup.h"

#include <cgraph.h>

// The DOT node whose tooltip is about that node of the graph.
static Agnode_t *drawn(Agraph_t *dot, const char *name) {
    for (Agnode_t *node = agfstnode(dot); node; node = agnxtnode(dot, node)) {
        const char *tooltip = agget(node, "tooltip");
        if (text_starts(tooltip, name) && !char_is_name(tooltip[strlen(name)]))
            return node;
    }
    cr_assert_fail("%s is not drawn", name);
    return NULL;
}

static const char *outline_of(Agnode_t *node) {
    return arena_printf(test_context()->arena, "%s %s %s", agget(node, "shape"),
                        agget(node, "style"), agget(node, "peripheries"));
}

static Agraph_t *read_dot(Module *module, const char *file) {
    Agraph_t *dot = agmemread(emitted(&emit_dot, module, file));
    cr_assert_not_null(dot);
    return dot;
}

static const char every_decision[] =
    "def forward(self, primals_1: \"f32[4, 4][4, 1]cpu\", tangents_1: \"f32[4, 4][4, 1]cpu\"):\n"
    "    clone: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.clone.default(primals_1)\n"
    "    mm: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.mm.default(clone, clone)\n"
    "    sin: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.sin.default(mm)\n"
    "    cos: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.cos.default(sin)\n"
    "    mul: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.mul.Tensor(tangents_1, sin)\n"
    "    mul_1: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.mul.Tensor(mul, mm)\n"
    "    ones: \"f32[4][1]cpu\" = torch.ops.aten.ones.default([4])\n"
    "    row: \"f32[4, 4][4, 1]cpu\" = torch.ops.aten.select_scatter.default(mul_1, ones, 0, 1)\n"
    "    return (cos, row)\n";

Test(pictures, decisions_differ_by_more_than_colour) {
    Module *module = test_load(every_decision);
    cr_assert_eq(test_run(module, "remove-clones,reinplace,partition"), STATUS_OK);
    Agraph_t *forward = read_dot(module, "forward.dot"),
             *backward = read_dot(module, "backward.dot");
    Agnode_t *nodes[] = {drawn(forward, "clone"), drawn(forward, "mm"), drawn(backward, "sin"),
                         drawn(backward, "row"), drawn(forward, "cos")};
    static const char *const words[] = {">removed<", ">saved<", ">recomputed<", ">in place",
                                        ">output 0<"};
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        assert_contains(agget(nodes[i], "label"), words[i]);
        assert_contains(agget(nodes[i], "label"), "f32[4, 4&#93; · 64 B");
        for (size_t k = 0; k < i; k++)
            cr_assert_str_neq(outline_of(nodes[i]), outline_of(nodes[k]));
    }
    assert_lacks(agget(drawn(forward, "sin"), "label"), "recomputed");
    assert_contains(agget(drawn(backward, "mm"), "label"), "from the forward");
    cr_assert_eq(agnnodes(agsubg(backward, "legend", 0)), 2 + 3, "two ends and three looks");
    agclose(forward);
    agclose(backward);
}

Test(pictures, the_path_to_an_invalid_output_stands_out) {
    test_option("num-fwd-outputs", "2");
    Module *module = test_load(every_decision);
    cr_assert_eq(test_run(module, "check-invalid"), STATUS_FINDING);
    Agraph_t *dot = read_dot(module, "graph.dot");
    cr_assert_str_eq(agget(drawn(dot, "row"), "shape"), "octagon");
    Agedge_t *on = agedge(dot, drawn(dot, "tangents_1"), drawn(dot, "mul"), NULL, 0);
    Agedge_t *off = agedge(dot, drawn(dot, "sin"), drawn(dot, "mul"), NULL, 0);
    cr_assert_str_eq(agget(on, "penwidth"), "3.5");
    cr_assert_str_empty(agget(off, "penwidth"));
    cr_assert(agsubnode(agsubg(dot, "cluster_forward", 0), drawn(dot, "sin"), 0));
    cr_assert(agsubnode(agsubg(dot, "cluster_backward", 0), drawn(dot, "mul"), 0));
    cr_assert_not_null(agnode(dot, "reason_0", 0));
    agclose(dot);
}

Test(pictures, halves_from_a_file_show_what_is_saved) {
    Module *module = test_load_file("testdata/format/v1-partitioned.json");
    assert_contains(emitted(&emit_dot, module, "forward.dot"), ">saved<");
    assert_contains(emitted(&emit_dot, module, "backward.dot"), "from the forward");
}

Test(pictures, need_no_shapes) {
    Module *module = test_load("def forward(self, x):\n"
                               "    y = torch.ops.demo.mystery.default(x)\n"
                               "    return (y,)\n");
    assert_contains(emitted(&emit_svg, module, "graph.svg"), ">demo.mystery<");
}

Test(markup, keeps_text_as_text) {
    Buf out = {.arena = test_context()->arena};
    markup_label(&out, "<b>\\N&lt;\x01\xff", 40);
    cr_assert_str_eq(buf_text(&out), "&lt;b&gt;\\\\N&amp;lt;\xEF\xBF\xBD\xEF\xBF\xBD");
    out.size = 0;
    markup_label(&out, "ééééé", 4);
    cr_assert_str_eq(buf_text(&out), "ééé…");
    out.size = 0;
    markup_script_json(&out, "\"</script>\"", 11);
    cr_assert_str_eq(buf_text(&out), "\"\\u003c/script>\"");
}

Test(layout, a_failure_of_graphviz_stays_in_the_child) {
    Buf svg = {.arena = test_context()->arena};
    cr_assert_eq(layout_svg(&svg, "digraph { a -> ", 60), LAYOUT_FAILED);
    cr_assert_eq(svg.size, 0);
}

// Unfolded, this graph takes `dot` many minutes.
Test(layout, what_takes_too_long_is_folded_further) {
    Module *module = load_tangle(700);
    picture_option("max-boxes", "1000");
    picture_option("layout-seconds", "1");
    const char *svg = emitted(&emit_svg, module, "graph.svg");
    assert_contains(svg, "a finer layout took too long");
    assert_contains(test_diagnostics(), "[folded-further]");
    cr_assert_lt(count_in(svg, "class=\"node\""), 300);
}

Test(layout, a_page_does_without_a_diagram) {
    Module *module = load_tangle(30);
    picture_option("layout-seconds", "0");
    assert_contains(emitted(&emit_html, module, "report.html"), "\"pictures\":[]");
    assert_contains(test_diagnostics(), "warning: Graphviz took too long");
    OutputFiles files = {.arena = test_context()->arena};
    cr_assert_eq(emit_svg.emit(module, &files), STATUS_BAD_INPUT);
}
