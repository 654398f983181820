// Repeats, folding and focus, before any layout.
#include "draw/repeats.h"
#include "tests/unit/draw/support.h"

#include "draw/caption.h"

static Diagram fold(const Module *module, uint32_t most_boxes) {
    Arena *arena = test_context()->arena;
    Scene *scene = NEW(arena, Scene, 1);
    Outline *outline = NEW(arena, Outline, 1);
    *scene = scene_build(arena, module);
    *outline = outline_build(arena, scene->reference);
    find_repeats(arena, outline);
    return diagram_fold(arena, scene, outline, most_boxes);
}

static uint32_t box_named(const Diagram *d, uint32_t panel, const char *name) {
    ItemId id = scene_find(d->scene, panel, intern(test_context(), name));
    cr_assert_neq(id, NO_ITEM, "no item %s", name);
    return d->box_of[id];
}

static const char *words_of(const Diagram *d, uint32_t box) {
    Buf text = {.arena = test_context()->arena};
    Caption caption = caption_box(text.arena, d, &d->boxes.items[box]);
    for (uint32_t i = 0; i < caption.rows.count; i++)
        buf_printf(&text, "%s\n", caption.rows.items[i].text);
    return buf_text(&text);
}

Test(fold, a_small_graph_keeps_a_box_per_node) {
    Module *module = load_layers(2, true);
    Diagram d = fold(module, 64);
    cr_assert_eq(d.boxes.count, module->main->count - 1);
    cr_assert_null(d.note);
}

Test(fold, layers_are_found_with_or_without_source_lines) {
    for (int sources = 0; sources < 2; sources++) {
        const Graph *g = load_layers(32, sources)->main;
        Outline o = outline_build(test_context()->arena, g);
        find_repeats(test_context()->arena, &o);
        cr_assert_eq(o.repeats.count, 2);
        cr_assert_eq(o.repeats.items[0].count, 32, "the irregular first layer counts");
        cr_assert_eq(o.repeats.items[0].start, test_node(g, "mm_1"));
        cr_assert_eq(o.twin[test_node(g, "s3_1")], o.twin[test_node(g, "s3_32")]);
        cr_assert_eq(o.repetition[test_node(g, "s3_32")], 31);
        cr_assert_eq(o.repeats.items[1].count, 32);
    }
}

Test(fold, a_repeated_box_totals_what_its_layers_save) {
    Module *module = load_layers(32, true);
    cr_assert_eq(test_run(module, "partition"), STATUS_OK, "%s", test_diagnostics());
    Diagram d = fold(module, 9);
    assert_contains(d.note, "source line");
    uint32_t box = box_named(&d, 0, "mm_7");
    cr_assert_eq(box, box_named(&d, 0, "mm_32"));
    assert_contains(words_of(&d, box), "model.py:10\nline_10\nmm\n");
    assert_contains(words_of(&d, box), "32 saved · 8.0 KiB · 100%");
    assert_contains(caption_frame(test_context()->arena, &d, d.boxes.items[box].frame), "× 32");
}

Test(fold, modules_name_boxes_and_frames) {
    Module *module = test_load_file("testdata/models/gpt.json");
    cr_assert_eq(test_run(module, "partition"), STATUS_OK);
    const char *dot = emitted(&emit_dot, module, "forward.dot");
    cr_assert_eq(count_in(dot, "blocks.0 to 3 (× 4)"), 1);
    cr_assert_eq(count_in(dot, "blocks.*.mlp.up"), 1);
    assert_lacks(dot, "blocks.1");
}

// Whatever the limit, no item is lost, and the boxes account for every saved byte.
Test(fold, every_limit_is_kept) {
    Module *modules[] = {test_load_file("testdata/models/gpt.json"),
                         test_load_file("testdata/models/convnet.json"), load_layers(40, false),
                         load_tangle(3000)};
    for (size_t m = 0; m < COUNT_OF(modules); m++) {
        if (modules[m]->main->kind == GRAPH_JOINT)
            cr_assert_eq(test_run(modules[m], "reinplace,partition"), STATUS_OK);
        for (uint32_t limit = 4; limit <= 256; limit *= 2) {
            Diagram d = fold(modules[m], limit);
            uint32_t boxes[MOST_PANELS] = {0}, members = 0;
            int64_t saved = 0;
            for (uint32_t b = 0; b < d.boxes.count; b++) {
                const DiagramBox *box = &d.boxes.items[b];
                boxes[box->panel]++;
                members += box->members.count;
                cr_assert_str_not_empty(words_of(&d, b));
                for (uint32_t i = 0; i < box->members.count && !box->panel; i++)
                    saved += d.scene->items.items[box->members.items[i]].bytes[STATE_SAVED];
            }
            cr_assert(boxes[0] <= limit && boxes[1] <= limit, "graph %zu: %u and %u boxes for %u",
                      m, boxes[0], boxes[1], limit);
            cr_assert_eq(members, d.scene->items.count);
            const Value *figures = dict_get(&modules[m]->figures, "partition");
            cr_assert_eq(saved, value_int(dict_get(figures, "saved_bytes"), 0));
        }
    }
}

Test(fold, an_invalid_output_is_never_folded_away) {
    test_option("num-fwd-outputs", "2");
    Module *module = load_layers(32, true);
    cr_assert_eq(test_run(module, "check-invalid"), STATUS_FINDING);
    Diagram d = fold(module, 64);
    uint32_t output = box_named(&d, 1, "g_0"), tangent = box_named(&d, 1, "tangents_1");
    assert_contains(words_of(&d, output), "invalid\nforward output 1");
    bool *reached = NEW(test_context()->arena, bool, d.boxes.count);
    reached[tangent] = true;
    for (uint32_t round = 0; round < d.boxes.count; round++)
        for (uint32_t i = 0; i < d.links.count; i++)
            if (d.links.items[i].kind == EDGE_PATH)
                reached[d.links.items[i].to] |= reached[d.links.items[i].from];
    cr_assert(reached[output], "the marked path is unbroken");
}

Test(focus, reaches_its_radius_in_both_halves) {
    Module *module = load_layers(32, true);
    cr_assert_eq(test_run(module, "partition"), STATUS_OK);
    picture_option("focus", "s0_9");
    picture_option("radius", "2");
    const char *forward = emitted(&emit_dot, module, "forward.dot");
    assert_contains(forward, ">s2_9<");
    assert_contains(forward, ">x_9<");
    assert_lacks(forward, ">s3_9<");
    assert_contains(forward, "+ 1 not shown");
    const char *backward = emitted(&emit_dot, module, "backward.dot");
    assert_contains(backward, ">mm_9<");
    assert_lacks(backward, ">d_9<");
}

Test(focus, an_unknown_node_is_an_error) {
    Module *module = load_layers(2, true);
    picture_option("focus", "extr");
    OutputFiles files = {.arena = test_context()->arena};
    cr_assert_eq(emit_svg.emit(module, &files), STATUS_BAD_INPUT);
    cr_assert_eq(files.list.count, 0);
    assert_contains(test_diagnostics(), "did you mean 'extra'? [no-such-node]");
}
