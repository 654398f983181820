#include "draw/dot.h"

#include "draw/caption.h"
#include "draw/markup.h"
#include "support/units.h"

#include <cgraph.h>
#include <stdio.h>
#include <stdlib.h>

#define INK "#1f2328"
#define FAINT "#4b545e"
#define RED "#cf222e"
#define SANS "Helvetica,Arial,sans-serif"
#define MONO "Courier,monospace"

enum { WIDEST_HEADING = 100, WIDEST_TOOLTIP = 400, WIDEST_REASON = 36 }; // in characters
enum { MOST_REASONS = 4, MOST_REASON_LINES = 6, HEIGHT_SWEEPS = 8 };

typedef struct NodeStyle {
    const char *shape, *style, *pen, *peripheries, *colour, *fill;
} NodeStyle;

// No two differ in colour alone.
static const NodeStyle styles[] = {
    [STATE_INVALID] = {"octagon", "filled", "3", "1", RED, "#ffd8d3"},
    [STATE_PATH] = {"box", "filled", "3", "1", RED, "#fff1ef"},
    [STATE_REPAIRED] = {"octagon", "filled,dashed", "1.5", "1", "#8250df", "#f6eeff"},
    [STATE_REMOVED] = {"box", "filled,dashed,rounded", "1", "1", "#6e7781", "#ffffff"},
    [STATE_SAVED] = {"box3d", "filled", "1.4", "1", "#0758b8", "#d6ebff"},
    [STATE_RECOMPUTED] = {"box", "filled,rounded", "1", "2", "#a84400", "#ffeedd"},
    [STATE_COPY_KEPT] = {"note", "filled", "1.2", "1", "#7d5e00", "#fff6bf"},
    [STATE_IN_PLACE] = {"component", "filled", "1.4", "1", "#116329", "#d8f8df"},
    [STATES] = {"box", "filled,rounded", "1", "1", "#8c959f", "#ffffff"},
};
static const NodeStyle input_style = {"box", "filled", "0", "1", "#e6eaef", "#e6eaef"};

typedef struct DotWriter {
    Arena *arena;
    const Diagram *d;
    Agraph_t *graph;
    Agnode_t **nodes; // by box; NULL outside the picture
    Agraph_t *panels[MOST_PANELS];
    Agnode_t *top[MOST_PANELS]; // for the legend to stand above
    VEC(Agnode_t *) subgraph_tops;
    uint32_t states; // that occur
    uint32_t n_reasons;
} DotWriter;

// Graphviz's older headers lack const.
static char *unconst(const char *text) {
    return (char *)text;
}

static void set(void *object, const char *name, const char *value) {
    agsafeset(object, unconst(name), unconst(value), "");
}

static void set_default(Agraph_t *graph, int kind, const char *name, const char *value) {
    agattr(graph, kind, unconst(name), unconst(value));
}

// The graph keeps the string until it is closed.
static void set_label(void *object, Buf *html) {
    set(object, "label", agstrdup_html(agraphof(object), unconst(buf_text(html))));
}

static void set_style(Agnode_t *node, const NodeStyle *style) {
    set(node, "shape", style->shape);
    set(node, "style", style->style);
    set(node, "penwidth", style->pen);
    set(node, "peripheries", style->peripheries);
    set(node, "color", style->colour);
    set(node, "fillcolor", style->fill);
}

static void open_table(Buf *html) {
    buf_puts(html, "<table border=\"0\" cellspacing=\"0\" cellpadding=\"0\">");
}

typedef struct Font {
    const char *face, *colour, *element;
    int size;
} Font;

static void add_line(Buf *html, Font font, const char *text, uint32_t widest) {
    buf_printf(html, "<tr><td><font face=\"%s\" color=\"%s\" point-size=\"%d\">", font.face,
               font.colour, font.size);
    if (font.element)
        buf_printf(html, "<%s>", font.element);
    markup_label(html, text, widest);
    if (font.element)
        buf_printf(html, "</%s>", font.element);
    buf_puts(html, "</font></td></tr>");
}

static Font font_of(const Caption *caption, const CaptionRow *row) {
    switch (row->kind) {
    case ROW_TITLE:
        return caption->state == STATE_REMOVED ? (Font){SANS, FAINT, "s", 12}
                                               : (Font){SANS, INK, "b", 12};
    case ROW_CODE:
        return (Font){MONO, INK, NULL, 10};
    case ROW_DETAIL:
        return (Font){SANS, FAINT, NULL, 10};
    default:
        return (Font){SANS, row->state == STATES ? INK : styles[row->state].colour, "b", 10};
    }
}

// The reason for a finding hangs under its box, broken into lines at spaces.
static void add_reason(DotWriter *p, Agraph_t *parent, Agnode_t *node, const Caption *caption) {
    const char *colour = styles[caption->state].colour, *rest = caption->reason;
    Buf html = {.arena = p->arena};
    open_table(&html);
    for (int line = 1; *rest; line++) {
        size_t length = strlen(rest);
        if (length > WIDEST_REASON && line < MOST_REASON_LINES) {
            const char *space = memrchr(rest, ' ', WIDEST_REASON);
            length = space ? (size_t)(space - rest) : strcspn(rest, " ");
        }
        add_line(&html, (Font){SANS, colour, "i", 11}, arena_strndup(p->arena, rest, length),
                 WIDEST_ROW);
        rest += length + (rest[length] == ' ');
    }
    buf_puts(&html, "</table>");
    Agnode_t *note = agnode(parent, arena_printf(p->arena, "reason_%u", p->n_reasons++), 1);
    set_label(note, &html);
    set(note, "shape", "plaintext");
    set(note, "tooltip", "reason");
    Agedge_t *edge = agedge(p->graph, node, note, NULL, 1);
    set(edge, "color", colour);
    set(edge, "style", "dotted");
    set(edge, "arrowhead", "none");
}

// The more a box saves, the deeper its blue.
static const char *saved_fill(double share) {
    return share >= 0.1                 ? "#b0d7ff"
           : share >= 0.01 || share < 0 ? styles[STATE_SAVED].fill
                                        : "#f5faff";
}

static void add_box(DotWriter *p, Agraph_t *parent, uint32_t index) {
    const DiagramBox *box = &p->d->boxes.items[index];
    Caption caption = caption_box(p->arena, p->d, box);
    char *name = arena_printf(p->arena, "b%u", p->d->first_box + index);
    Agnode_t *node = p->nodes[index] = agnode(parent, name, 1);
    Buf html = {.arena = p->arena}, tooltip = {.arena = p->arena};
    open_table(&html);
    if (box->focused)
        add_line(&html, (Font){SANS, INK, "b", 12}, "▼ focus ▼", WIDEST_ROW);
    for (uint32_t i = 0; i < caption.rows.count; i++)
        add_line(&html, font_of(&caption, &caption.rows.items[i]), caption.rows.items[i].text,
                 WIDEST_ROW);
    buf_puts(&html, "</table>");
    set_label(node, &html);
    set(node, "id", name);
    set_style(node,
              caption.is_input && caption.state == STATES ? &input_style : &styles[caption.state]);
    if (box->focused)
        set(node, "penwidth", "4");
    if (caption.state == STATE_INVALID || caption.state == STATE_REPAIRED)
        set(node, "margin", "0.02,0.01");
    markup_tooltip(&tooltip, caption.tooltip ? caption.tooltip : name, WIDEST_TOOLTIP);
    set(node, "tooltip", buf_text(&tooltip));
    if (caption.state == STATE_SAVED) {
        set(node, "fillcolor", saved_fill(caption.saved_share));
        set(node, "margin", "0.16,0.11");
    }
    bool finding = caption.state == STATE_INVALID || caption.state == STATE_REPAIRED ||
                   caption.state == STATE_COPY_KEPT;
    if (finding && caption.reason && *caption.reason && p->n_reasons < MOST_REASONS)
        add_reason(p, parent, node, &caption);
    p->states |= 1U << caption.state;
}

static Agraph_t *add_cluster(const DotWriter *p, Agraph_t *parent, const char *name,
                             const char *title, bool repeats) {
    Agraph_t *cluster = agsubg(parent, arena_printf(p->arena, "cluster_%s", name), 1);
    Buf html = {.arena = p->arena};
    open_table(&html);
    add_line(&html, (Font){SANS, INK, "b", 15}, title, WIDEST_ROW);
    buf_puts(&html, "</table>");
    set_label(cluster, &html);
    set(cluster, "labeljust", "l");
    set(cluster, "style", "filled,rounded");
    set(cluster, "tooltip", " ");
    set(cluster, "color", repeats ? FAINT : "#d1d9e0");
    set(cluster, "fillcolor", repeats ? "#f0f2f5" : "#fafbfc");
    return cluster;
}

// The box with the longest way down, or NULL if there is none.
static Agnode_t *find_top(const DotWriter *p, uint32_t panel) {
    const Diagram *d = p->d;
    uint32_t *height = NEW(p->arena, uint32_t, d->boxes.count), top = NO_BOX;
    // Links are nearly in order, and may form cycles, so a few sweeps are all that is done.
    for (int sweep = 0; sweep < HEIGHT_SWEEPS; sweep++) {
        for (uint32_t i = d->links.count; i-- > 0;) {
            SceneEdge link = d->links.items[i];
            if (link.kind != EDGE_NEXT && height[link.from] <= height[link.to])
                height[link.from] = height[link.to] + 1;
        }
    }
    for (uint32_t b = 0; b < d->boxes.count; b++)
        if (d->boxes.items[b].panel == panel && (top == NO_BOX || height[b] > height[top]))
            top = b;
    return top == NO_BOX ? NULL : p->nodes[top];
}

static void add_boxes(DotWriter *p, Agraph_t *parent, uint32_t panel) {
    const Diagram *d = p->d;
    Agraph_t **frames = NEW(p->arena, Agraph_t *, d->frames.count);
    for (uint32_t i = 0; i < d->frames.count; i++)
        if (d->frames.items[i].panel == panel)
            frames[i] =
                add_cluster(p, parent, arena_printf(p->arena, "repeat_%u", d->first_box + i),
                            caption_frame(p->arena, d, i), true);
    for (uint32_t b = 0; b < d->boxes.count; b++) {
        const DiagramBox *box = &d->boxes.items[b];
        if (box->panel == panel)
            add_box(p, box->frame == NO_FRAME ? parent : frames[box->frame], b);
    }
}

static void add_panel(DotWriter *p, uint32_t panel, bool framed) {
    const char *name = p->d->scene->panels[panel].name;
    Agraph_t *parent = framed ? add_cluster(p, p->graph, name, name, false) : p->graph;
    add_boxes(p, p->panels[panel] = parent, panel);
    p->top[panel] = find_top(p, panel);
    if (p->top[panel])
        return;
    p->top[panel] = agnode(parent, arena_printf(p->arena, "empty_%s", name), 1);
    set(p->top[panel], "label", "nothing to show");
    set(p->top[panel], "shape", "plaintext");
}

static void add_link(const DotWriter *p, SceneEdge link) {
    Agedge_t *edge = agedge(p->graph, p->nodes[link.from], p->nodes[link.to], NULL, 1);
    if (link.kind == EDGE_PATH) {
        set(edge, "color", RED);
        set(edge, "penwidth", "3.5");
        set(edge, "weight", "16");
    } else if (link.kind == EDGE_GONE) {
        set(edge, "style", "dashed");
        set(edge, "arrowhead", "empty");
    } else if (link.kind == EDGE_NEXT) {
        set(edge, "style", "dotted");
        set(edge, "penwidth", "1.6");
        set(edge, "constraint", "false");
        set(edge, "tooltip", "into the next repetition");
    } else if (p->d->grouped && agfstin(p->graph, p->nodes[link.from])) {
        set(edge, "weight", "4"); // the main path runs straight, and what feeds it stands aside
    }
}

static void add_links(const DotWriter *p) {
    for (uint32_t i = 0; i < p->d->links.count; i++)
        if (p->nodes[p->d->links.items[i].from] && p->nodes[p->d->links.items[i].to])
            add_link(p, p->d->links.items[i]);
}

// A frame of its own, with a heavy arrow to the box that holds it.
static void add_subgraph(DotWriter *p, const Diagram *d) {
    DotWriter inner = *p;
    inner.d = d;
    inner.nodes += d->first_box;
    const char *name = arena_printf(p->arena, "subgraph_%u", d->first_box);
    Agraph_t *cluster = add_cluster(p, p->panels[d->panel], name, d->scene->subgraph, false);
    set(cluster, "color", FAINT);
    add_boxes(&inner, cluster, 0);
    add_links(&inner);
    VEC_PUSH(p->arena, p->subgraph_tops, find_top(&inner, 0));
    p->states = inner.states;
    p->n_reasons = inner.n_reasons;
    // The arrow starts from the lowest box, which keeps the whole frame above its end.
    uint32_t last = 0, *depth = NEW(p->arena, uint32_t, d->boxes.count);
    for (uint32_t i = 0; i < d->links.count; i++) {
        SceneEdge link = d->links.items[i];
        if (link.kind == EDGE_DATA && depth[link.to] <= depth[link.from])
            depth[link.to] = depth[link.from] + 1;
        last = depth[link.to] > depth[last] ? link.to : last;
    }
    Agedge_t *edge = agedge(p->graph, inner.nodes[last], p->nodes[d->caller], NULL, 1);
    set(p->graph, "compound", "true");
    set(edge, "ltail", agnameof(cluster));
    set(edge, "penwidth", "2");
    set(edge, "minlen", "2");
    set(edge, "arrowhead", "diamond");
}

static Agedge_t *add_hidden_edge(const DotWriter *p, Agnode_t *from, Agnode_t *to) {
    Agedge_t *edge = agedge(p->graph, from, to, NULL, 1);
    set(edge, "style", "invis");
    return edge;
}

static Agnode_t *add_key(const DotWriter *p, Agraph_t *row, const char *label, Agnode_t *before) {
    Agnode_t *key = agnode(row, arena_printf(p->arena, "legend_%d", agnnodes(row)), 1);
    set(key, "label", label);
    set(key, "shape", "plaintext");
    set(key, "width", "0");
    set(key, "tooltip", "legend");
    set(key, "fontsize", "10");
    set(key, "margin", "0.12,0.02");
    if (before)
        set(add_hidden_edge(p, before, key), "weight", "100");
    return key;
}

// A row above everything else, of the styles that occur. Its ends hold the forward to the left of
// the backward.
static void add_legend(const DotWriter *p) {
    Agraph_t *row = agsubg(p->graph, "legend", 1);
    set(row, "rank", "source");
    Agnode_t *first = add_key(p, row, p->states & ~(1U << STATES) ? "Legend:" : " ", NULL),
             *last = first;
    for (NodeState state = 0; state < STATES; state++) {
        if (!(p->states >> state & 1))
            continue;
        last =
            add_key(p, row,
                    state == STATE_SAVED && p->d->scene->saved_bytes ? "saved (deeper blue: more)"
                                                                     : state_name(state),
                    last);
        set_style(last, &styles[state]);
        set(last, "fontcolor", styles[state].colour);
    }
    last = add_key(p, row,
                   p->d->frames.count ? "In a grey frame, bold figures are totals, and\\la dotted "
                                        "arrow leads into the next repetition.\\l"
                                      : " ",
                   last);
    add_hidden_edge(p, first, p->top[0] ? p->top[0] : p->top[1]);
    add_hidden_edge(p, last, p->top[1] ? p->top[1] : p->top[0]);
    for (uint32_t i = 0; i < p->subgraph_tops.count; i++)
        set(add_hidden_edge(p, last, p->subgraph_tops.items[i]), "weight", "0");
}

static void add_heading(const DotWriter *p, uint32_t panel) {
    const Scene *s = p->d->scene;
    const char *slash = strrchr(s->module->path, '/');
    Buf title = {.arena = p->arena}, html = {.arena = p->arena};
    buf_puts(&title, slash ? slash + 1 : s->module->path);
    if (panel != ALL_PANELS)
        buf_printf(&title, ": %s, %s nodes", s->panels[panel].name,
                   format_count(s->panels[panel].n_nodes).text);
    open_table(&html);
    add_line(&html, (Font){SANS, INK, "b", 16}, buf_text(&title), WIDEST_HEADING);
    if (p->d->note)
        add_line(&html, (Font){SANS, FAINT, NULL, 11}, p->d->note, WIDEST_HEADING);
    buf_puts(&html, "</table>");
    set_label(p->graph, &html);
}

static void set_defaults(Agraph_t *graph) {
    static const struct {
        int kind;
        const char *name, *value;
    } defaults[] = {
        {AGRAPH, "fontname", SANS},      {AGRAPH, "labelloc", "t"},  {AGRAPH, "nodesep", "0.22"},
        {AGRAPH, "ranksep", "0.28"},     {AGRAPH, "pad", "0.15"},    {AGRAPH, "bgcolor", "white"},
        {AGRAPH, "newrank", "true"},     {AGNODE, "fontname", SANS}, {AGNODE, "height", "0.3"},
        {AGNODE, "margin", "0.12,0.07"}, {AGEDGE, "color", FAINT},   {AGEDGE, "arrowsize", "0.6"},
        {AGEDGE, "fontname", SANS},      {AGEDGE, "fontsize", "10"}, {AGEDGE, "fontcolor", FAINT},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        set_default(graph, defaults[i].kind, defaults[i].name, defaults[i].value);
}

static void close_graph(void *graph) {
    agclose(graph);
}

static void print_graph(Buf *out, Arena *arena, Agraph_t *graph) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    bool written = stream && agwrite(graph, stream) == 0;
    written = stream && fclose(stream) == 0 && written;
    arena_defer(arena, free, text);
    if (!written)
        arena_out_of_memory(arena);
    buf_add(out, text, size);
}

void dot_write(Buf *out, const Diagrams *all, uint32_t panel, bool bare) {
    const Diagram *d = all->items, *last = &VEC_LAST(*all);
    Arena *arena = arena_new(out->arena);
    DotWriter p = {arena, d, agopen("graphopt", Agdirected, NULL),
                   NEW(arena, Agnode_t *, last->first_box + last->boxes.count)};
    arena_defer(arena, close_graph, p.graph);
    set_defaults(p.graph);
    for (uint32_t i = 0; i < d->scene->n_panels; i++)
        if (panel == ALL_PANELS || panel == i)
            add_panel(&p, i, panel == ALL_PANELS);
    add_links(&p);
    for (const Diagram *subgraph = d + 1; subgraph <= last; subgraph++)
        if (p.nodes[subgraph->caller])
            add_subgraph(&p, subgraph);
    add_legend(&p);
    if (!bare)
        add_heading(&p, panel);
    print_graph(out, arena, p.graph);
    arena_free(arena);
}
