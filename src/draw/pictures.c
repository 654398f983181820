#include "draw/pictures.h"

#include "draw/dot.h"
#include "draw/layout.h"
#include "draw/repeats.h"
#include "support/arith.h"

enum { DEFAULT_BOXES = 64, FEWEST_BOXES = 4, MOST_BOXES = 1 << 24, DEFAULT_RADIUS = 3 };
#define DEFAULT_SECONDS 2.0

const OptionSpec picture_options[] = {
    {"focus", OPTION_TEXT, "NODE", "draw only the neighbourhood of this node; may be repeated"},
    {"radius", OPTION_INT, "N", "how many edges that neighbourhood reaches (default: 3)"},
    {"max-boxes", OPTION_INT, "N", "fold each half until it has no more boxes (default: 64)"},
    {"layout-seconds", OPTION_NUMBER, "S",
     "fold further if a layout takes more processor time (default: 2)"},
    {"one-picture", OPTION_FLAG, NULL, "draw both halves side by side, in graph.EXT"},
    {0},
};

static Status no_such_node(const Scene *s, const char *name) {
    Str nearest = NULL;
    unsigned least = 3;
    for (ItemId id = 0; id < s->items.count; id++) {
        Str other = s->items.items[id].node->name;
        unsigned distance = text_distance(name, other);
        nearest = distance < least ? other : nearest;
        least = distance < least ? distance : least;
    }
    return diag_bad_input(&s->module->ctx->diags, NOWHERE, "no-such-node",
                          "--focus: there is no node '%s' to draw%s", name,
                          nearest ? arena_printf(s->arena, "; did you mean '%s'?", nearest) : "");
}

static Status find_centres(const Scene *s, U32Vec *centres) {
    const Context *ctx = s->module->ctx;
    const char *name;
    for (uint32_t cursor = 0; (name = option_next(&ctx->options, "focus", &cursor));) {
        uint32_t before = centres->count;
        for (uint32_t panel = 0; panel < s->n_panels; panel++) {
            ItemId id = scene_find(s, panel, pool_find(&ctx->strings, name, strlen(name)));
            if (id != NO_ITEM)
                VEC_PUSH(s->arena, *centres, id);
        }
        if (centres->count == before)
            return no_such_node(s, name);
    }
    return STATUS_OK;
}

static LayoutResult paint(Arena *arena, PictureForm form, Pictures *p) {
    const Scene *s = p->diagram.scene;
    const Options *options = &s->module->ctx->options;
    bool apart = s->module->forward &&
                 (form == PICTURE_IN_PAGE || !option_flag(options, "one-picture", false));
    LayoutResult result = LAYOUT_DONE;
    p->count = apart ? 2 : 1;
    for (uint32_t i = 0; i < p->count && result == LAYOUT_DONE; i++) {
        Buf dot = {.arena = arena};
        dot_write(&dot, &p->diagram, apart || s->n_panels == 1 ? i : ALL_PANELS,
                  form == PICTURE_IN_PAGE);
        p->items[i] = (Picture){apart ? s->panels[i].name : "graph", {.arena = arena}};
        if (form == PICTURE_DOT)
            p->items[i].text = dot;
        else
            result = layout_svg(&p->items[i].text, buf_text(&dot),
                                option_number(options, "layout-seconds", DEFAULT_SECONDS));
    }
    return result;
}

static Status give_up(Context *ctx, PictureForm form, LayoutResult result) {
    diag(&ctx->diags, form == PICTURE_IN_PAGE ? SEVERITY_WARNING : SEVERITY_ERROR, NOWHERE,
         "layout-failed", "%s%s",
         result == LAYOUT_TOO_SLOW
             ? "Graphviz took too long even for the smallest picture: raise --layout-seconds"
             : "Graphviz could not lay out the picture: check that `dot -Tsvg` works",
         form == PICTURE_IN_PAGE ? "; the page has no diagram" : ", or use --emit=dot");
    return form == PICTURE_IN_PAGE ? STATUS_OK : STATUS_BAD_INPUT;
}

Status pictures_make(Arena *arena, const Module *module, PictureForm form, Pictures *p) {
    Context *ctx = module->ctx;
    Scene *scene = NEW(arena, Scene, 1);
    Outline *outline = NEW(arena, Outline, 1);
    U32Vec centres = {0};
    *scene = scene_build(arena, module);
    *outline = outline_build(arena, scene->reference);
    find_repeats(arena, outline);
    Status status = find_centres(scene, &centres);
    if (status != STATUS_OK)
        return status;
    int64_t radius = min_i64(option_int(&ctx->options, "radius", DEFAULT_RADIUS), MOST_BOXES);
    int64_t boxes = min_i64(option_int(&ctx->options, "max-boxes", DEFAULT_BOXES), MOST_BOXES);
    for (const char *why = NULL;;) {
        boxes = max_i64(boxes, FEWEST_BOXES);
        Diagram *d = &p->diagram;
        *d = centres.count
                 ? diagram_focus(arena, scene, &centres, (uint32_t)radius, (uint32_t)boxes)
                 : diagram_fold(arena, scene, outline, (uint32_t)boxes);
        if (why)
            d->note = arena_printf(arena, "%s (%s)", d->note ? d->note : "Folded", why);
        LayoutResult result = paint(arena, form, p);
        if (result == LAYOUT_DONE && why)
            diag(&ctx->diags, SEVERITY_NOTE, NOWHERE, "folded-further",
                 "the picture is folded to %u boxes, since %s", d->boxes.count, why);
        if (result == LAYOUT_DONE)
            return STATUS_OK;
        p->count = 0;
        if (boxes == FEWEST_BOXES)
            return give_up(ctx, form, result);
        why = result == LAYOUT_TOO_SLOW ? "a finer layout took too long"
                                        : "Graphviz failed on a finer layout";
        boxes = min_i64(boxes, d->boxes.count) / 3;
    }
}
