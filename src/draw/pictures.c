#include "draw/pictures.h"

#include "draw/dot.h"
#include "draw/layout.h"
#include "draw/repeats.h"
#include "support/arith.h"
#include "write/report.h"

enum { DEFAULT_BOXES = 64, FEWEST_BOXES = 4, MOST_BOXES = 1 << 24, DEFAULT_RADIUS = 3 };
enum { MOST_SUBGRAPHS = 8 }; // that are drawn in one half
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

typedef struct DiagramMaker {
    Arena *arena;
    const Module *module;
    GraphList versions; // of the subgraphs
    Map focus;          // the qualified names of the nodes in focus
    Map in_focus;       // the names of the subgraphs that hold one, however deep
} DiagramMaker;

// The module as if `body` were its only graph, or with NULL, without its subgraphs' remarks.
static const Scene *scene_of(const DiagramMaker *m, const Graph *body) {
    Module *view = NEW_COPY(m->arena, Module, m->module, 1);
    Str name = body ? body->name : NULL;
    memset(&view->remarks, 0, sizeof view->remarks);
    for (uint32_t i = 0; i < m->module->remarks.count; i++)
        if (m->module->remarks.items[i].subgraph == name)
            VEC_PUSH(m->arena, view->remarks, m->module->remarks.items[i]);
    if (body) {
        view->main = body;
        view->forward = view->backward = NULL;
        memset(&view->stages, 0, sizeof view->stages);
    }
    for (uint32_t i = 0; i < m->versions.count; i++)
        if (m->versions.items[i]->name == name)
            VEC_PUSH(m->arena, view->stages, (Stage){.main = m->versions.items[i]});
    Scene *scene = NEW(m->arena, Scene, 1);
    *scene = scene_build(m->arena, view);
    scene->subgraph = name;
    return scene;
}

// A name without a subgraph's means the graph's own node, or failing that each subgraph's.
static Status find_focus(DiagramMaker *m, const Scene *top, const char *wanted) {
    Context *ctx = m->module->ctx;
    Str name = intern(ctx, wanted);
    const char *nearest = NULL;
    for (ItemId id = 0; id < top->items.count; id++)
        nearest = text_nearer(name, nearest, top->items.items[id].node->name);
    bool found = nearest == name;
    if (found)
        map_put(m->arena, &m->focus, MAP_KEY(name), 0);
    for (uint32_t i = 0; nearest != name && i < m->versions.count; i++) {
        const Graph *g = m->versions.items[i];
        for (const Node *node = g->nodes; node + 1 < g->nodes + g->count; node++) {
            Str qualified = qualified_name(ctx, g->name, node->name);
            const Graph *inner = node->detail->subgraph;
            bool meant = node->name == name || qualified == name;
            if (meant)
                map_put(m->arena, &m->focus, MAP_KEY(qualified), 0);
            if (meant || (inner && map_get(&m->in_focus, MAP_KEY(inner->name)) != MAP_NONE))
                map_put(m->arena, &m->in_focus, MAP_KEY(g->name), 0);
            found |= meant;
        }
    }
    return found ? STATUS_OK
                 : diag_bad_input(&ctx->diags, NOWHERE, "no-such-node",
                                  "--focus: there is no node '%s' to draw%s", name,
                                  nearest ? arena_printf(m->arena, "; did you mean '%s'?", nearest)
                                          : "");
}

static bool holds_focus(const DiagramMaker *m, const Node *node) {
    const Graph *body = node->detail->subgraph;
    return body && map_get(&m->in_focus, MAP_KEY(body->name)) != MAP_NONE;
}

static Diagram diagram_of(const DiagramMaker *m, const Scene *s, uint32_t boxes) {
    Context *ctx = m->module->ctx;
    U32Vec centres = {0};
    for (ItemId id = 0; m->focus.count && id < s->items.count; id++) {
        const Node *node = s->items.items[id].node;
        Str name = qualified_name(ctx, s->subgraph, node->name);
        if (map_get(&m->focus, MAP_KEY(name)) != MAP_NONE || holds_focus(m, node))
            VEC_PUSH(m->arena, centres, id);
    }
    int64_t radius = min_i64(option_int(&ctx->options, "radius", DEFAULT_RADIUS), MOST_BOXES);
    if (centres.count)
        return diagram_focus(m->arena, s, &centres, (uint32_t)radius, boxes);
    Outline *outline = NEW(m->arena, Outline, 1);
    *outline = outline_build(m->arena, s->reference);
    find_repeats(m->arena, outline);
    return diagram_fold(m->arena, s, outline, boxes);
}

// The graph's diagram, then those of the subgraphs that it shows. Each half draws a few, and folds
// them further the more there are. With a focus inside subgraphs, it draws only those.
static Diagrams diagrams_of(const DiagramMaker *m, const Scene *top, uint32_t boxes) {
    Diagrams all = {0};
    VEC_PUSH(m->arena, all, diagram_of(m, top, boxes));
    Map seen = {0};
    uint32_t drawn[MOST_PANELS] = {0},
             sharing = (uint32_t)min_i64(m->module->subgraphs.count, MOST_SUBGRAPHS);
    for (uint32_t i = 0; i < all.count; i++) {
        const Diagram outer = all.items[i];
        for (ItemId id = 0; id < outer.scene->items.count; id++) {
            const SceneItem *item = &outer.scene->items.items[id];
            const Graph *body = item->node->detail->subgraph;
            uint32_t panel = i ? outer.panel : item->panel;
            if (!body || body->count < 2 || item->kind != ITEM_INPUT ||
                outer.box_of[id] == NO_BOX || (m->in_focus.count && !holds_focus(m, item->node)))
                continue;
            uint32_t *mark = map_slot(m->arena, &seen, MAP_PAIR(str_index(body->name), panel));
            if (*mark != MAP_NONE || (*mark = drawn[panel]++) >= MOST_SUBGRAPHS)
                continue;
            Diagram d = diagram_of(m, scene_of(m, body),
                                   (uint32_t)max_i64(2 * boxes / (sharing + 1), FEWEST_BOXES));
            d.first_box = VEC_LAST(all).first_box + VEC_LAST(all).boxes.count;
            d.caller = outer.first_box + outer.box_of[id];
            d.panel = panel;
            VEC_PUSH(m->arena, all, d);
        }
    }
    if (seen.count >= all.count)
        all.items->note = arena_printf(m->arena, "%s%s%u subgraphs are left out; see --focus",
                                       all.items->note ? all.items->note : "",
                                       all.items->note ? ". " : "", seen.count + 1 - all.count);
    return all;
}

static LayoutResult paint(Arena *arena, PictureForm form, Pictures *p) {
    const Scene *s = p->diagrams.items->scene;
    const Options *options = &s->module->ctx->options;
    bool apart = s->module->forward &&
                 (form == PICTURE_IN_PAGE || !option_flag(options, "one-picture", false));
    LayoutResult result = LAYOUT_DONE;
    p->count = apart ? 2 : 1;
    for (uint32_t i = 0; i < p->count && result == LAYOUT_DONE; i++) {
        Buf dot = {.arena = arena};
        dot_write(&dot, &p->diagrams, apart || s->n_panels == 1 ? i : ALL_PANELS,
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
    DiagramMaker maker = {arena, module, subgraph_versions(arena, module)};
    const Scene *scene = scene_of(&maker, NULL);
    const char *name;
    for (uint32_t cursor = 0; (name = option_next(&ctx->options, "focus", &cursor));)
        if (find_focus(&maker, scene, name) != STATUS_OK)
            return STATUS_BAD_INPUT;
    int64_t boxes = min_i64(option_int(&ctx->options, "max-boxes", DEFAULT_BOXES), MOST_BOXES);
    for (const char *why = NULL;;) {
        boxes = max_i64(boxes, FEWEST_BOXES);
        p->diagrams = diagrams_of(&maker, scene, (uint32_t)boxes);
        Diagram *d = p->diagrams.items;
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
        boxes =
            min_i64(boxes, VEC_LAST(p->diagrams).first_box + VEC_LAST(p->diagrams).boxes.count) / 3;
    }
}
