#include "draw/compare.h"

#include "check/diff.h"
#include "draw/markup.h"
#include "draw/page.h"
#include "rewrite/lower.h"
#include "support/units.h"
#include "write/fx/fx.h"

enum { ROWS_AROUND = 3, MOST_IN_FOCUS = 3 };

typedef struct ComparedRow {
    NodeId nodes[2];  // either may be NO_NODE
    const char *tone; // its CSS class; empty if nothing differs
} ComparedRow;

typedef struct PairWriter {
    Buf *out;
    Arena *arena;
    const Graph *graphs[2];
    VEC(ComparedRow) rows;
} PairWriter;

static bool is_blamed(const Graph *g, NodeId id) {
    const Diags *diags = &g->ctx->diags;
    for (uint32_t i = 0; id != NO_NODE && i < diags->list.count; i++) {
        const Diagnostic *d = &diags->list.items[i];
        if ((!d->code || d->severity > SEVERITY_NOTE) && d->place.line &&
            d->place.line == g->nodes[id].line && d->place.column == g->nodes[id].column &&
            text_is(d->place.file, g->module->path))
            return true;
    }
    return false;
}

static void add_row(PairWriter *w, NodeId a, NodeId b, const char *tone) {
    bool blamed = is_blamed(w->graphs[0], a) || is_blamed(w->graphs[1], b);
    VEC_PUSH(w->arena, w->rows, (ComparedRow){{a, b}, blamed ? "blamed" : tone});
}

// In the second graph's order, with each node that it lacks before the next that it has.
static void align(PairWriter *w) {
    GraphDiff diff = graph_diff(w->arena, w->graphs[0], w->graphs[1]);
    NodeId next = 0;
    for (NodeId n = 0; n < w->graphs[1]->count; n++) {
        NodeId partner = diff.partner[1][n];
        bool is_last = n + 1 == w->graphs[1]->count;
        for (; next < (is_last ? w->graphs[0]->count : partner == NO_NODE ? 0 : partner); next++)
            if (diff.partner[0][next] == NO_NODE)
                add_row(w, next, NO_NODE, "gone");
        static const char *const tones[] = {[CHANGE_NONE] = "",
                                            [CHANGE_MOVED] = "moved",
                                            [CHANGE_EDITED] = "changed",
                                            [CHANGE_UNPAIRED] = "added"};
        add_row(w, partner, n, tones[diff.change[1][n]]);
    }
}

static void write_row(const PairWriter *w, ComparedRow row) {
    buf_printf(w->out, "<div class=\"pair %s\"><b>%s</b>", row.tone,
               text_is(row.tone, "blamed") ? "see above" : row.tone);
    for (int side = 0; side < 2; side++) {
        Buf text = {.arena = w->arena};
        if (row.nodes[side] != NO_NODE)
            fx_write_node(&text, w->graphs[side], row.nodes[side]);
        buf_puts(w->out, "<code>");
        markup_html(w->out, buf_text(&text));
        buf_puts(w->out, "</code>");
    }
    buf_puts(w->out, "</div>\n");
}

// A long stretch in which nothing differs is folded.
static void write_rows(const PairWriter *w) {
    for (uint32_t start = 0, end; start < w->rows.count; start = end + 1) {
        for (end = start; end < w->rows.count && !*w->rows.items[end].tone;)
            end++;
        bool folded = end - start > 3 * ROWS_AROUND;
        for (uint32_t i = start; i <= end && i < w->rows.count; i++) {
            if (folded && i == start + ROWS_AROUND)
                buf_printf(w->out, "<details><summary>%s nodes are the same</summary>",
                           format_count(end - start - 2 * ROWS_AROUND).text);
            buf_puts(w->out, folded && i == end - ROWS_AROUND ? "</details>" : "");
            write_row(w, w->rows.items[i]);
        }
    }
}

// The neighbourhood of the nodes that are blamed, or else of the first that differ.
static void write_picture(const PairWriter *w, int side) {
    const Graph *g = w->graphs[side];
    Context *ctx = g->ctx;
    uint32_t n_settings = ctx->options.settings.count, n_diagnostics = ctx->diags.list.count;
    for (int any = 0; any < 2 && ctx->options.settings.count == n_settings; any++)
        for (const ComparedRow *row = w->rows.items; row < w->rows.items + w->rows.count; row++)
            if ((any ? *row->tone != 0 : text_is(row->tone, "blamed")) &&
                row->nodes[side] < g->count - 1 &&
                ctx->options.settings.count < n_settings + MOST_IN_FOCUS)
                option_set(&ctx->options, &ctx->diags, option_find(picture_options, "focus"),
                           g->nodes[row->nodes[side]].name);
    Module alone = {.ctx = ctx, .path = g->module->path, .main = g};
    Pictures pictures = {0};
    pictures_make(w->arena, &alone, PICTURE_IN_PAGE, &pictures);
    const char *svg = pictures.count ? strstr(buf_text(&pictures.items[0].text), "<svg") : NULL;
    buf_printf(w->out, "<div class=\"canvas\">%s</div>", svg ? svg : "");
    ctx->options.settings.count = n_settings;
    ctx->diags.list.count = n_diagnostics;
}

static void write_pair(Buf *out, const Graph *before, const Graph *after) {
    PairWriter w = {out, arena_new(before->ctx->arena), {graph_lower(before), graph_lower(after)}};
    align(&w);
    buf_puts(out, "<div class=\"pair titles\"><b></b>");
    for (int side = 0; side < 2; side++) {
        buf_puts(out, "<h2>");
        markup_html(out, w.graphs[side]->module->path);
        if (w.graphs[side]->kind != GRAPH_PLAIN)
            buf_printf(out, ": %s", graph_kind_name(w.graphs[side]->kind));
        buf_puts(out, "</h2>");
    }
    buf_puts(out, "</div>\n<div class=\"pair\"><b></b>");
    write_picture(&w, 0);
    write_picture(&w, 1);
    buf_puts(out, "</div>\n");
    write_rows(&w);
    arena_free(w.arena);
}

void compare_page_write(Buf *out, const ComparedModules *compared) {
    const Diags *diags = &compared->before->ctx->diags;
    page_begin_plain(out, compared->verdict);
    for (uint32_t i = 0; i < diags->list.count; i++) {
        const Diagnostic *d = &diags->list.items[i];
        buf_printf(out, "<p class=\"diagnostic %s\"><strong>%s:</strong> ",
                   severity_name(d->severity), severity_name(d->severity));
        markup_html(out, d->message);
        buf_puts(out, "</p>\n");
    }
    const Graph *befores[2], *afters[2];
    uint32_t n_before = module_graphs(compared->before, befores);
    uint32_t n_after = module_graphs(compared->after, afters);
    if (compared->backward) {
        afters[1] = compared->backward->main;
        n_after = 2;
    }
    for (uint32_t i = 0; i < n_after; i++)
        write_pair(out, n_before == n_after ? befores[i] : compared->before->main, afters[i]);
    // Subgraphs are paired by their order, if both have as many.
    const Module *a = compared->before, *b = compared->after;
    for (uint32_t i = 0; i < a->subgraphs.count && a->subgraphs.count == b->subgraphs.count; i++) {
        GraphDiff diff = graph_diff(out->arena, a->subgraphs.items[i], b->subgraphs.items[i]);
        if (diff_found(&diff))
            write_pair(out, a->subgraphs.items[i], b->subgraphs.items[i]);
    }
    buf_puts(out, "</main></html>\n");
}
