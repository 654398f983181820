#include "write/report.h"

#include "support/arith.h"
#include "support/units.h"

typedef struct CountAndBytes {
    int64_t count, bytes;
} CountAndBytes;

static void add_versions(Arena *arena, Map *seen, const Graph *g, GraphList *list) {
    for (NodeId n = 0; g && n < g->count; n++) {
        const Graph *body = g->nodes[n].detail->subgraph;
        if (!body || map_get(seen, MAP_KEY(body)) != MAP_NONE)
            continue;
        map_put(arena, seen, MAP_KEY(body), 0);
        add_versions(arena, seen, body, list);
        VEC_PUSH(arena, *list, body);
    }
}

GraphList subgraph_versions(Arena *arena, const Module *m) {
    GraphList list = {0};
    Map seen = {0};
    Stage now = {NULL, m->main, m->forward, m->backward};
    for (uint32_t i = 0; m->subgraphs.count && i <= m->stages.count; i++) {
        const Stage *stage = i < m->stages.count ? &m->stages.items[i] : &now;
        add_versions(arena, &seen, stage->main, &list);
        add_versions(arena, &seen, stage->forward, &list);
        add_versions(arena, &seen, stage->backward, &list);
    }
    return list;
}

Str qualified_name(Context *ctx, Str subgraph, Str name) {
    return subgraph && name ? intern(ctx, arena_printf(ctx->arena, "%s.%s", subgraph, name)) : name;
}

typedef struct Changes {
    CountAndBytes copies_removed, copies_kept, dead, merged;
    bool looked_at_copies;
} Changes;

static bool is_about_copies(const char *pass) {
    return text_is(pass, "reinplace") || text_is(pass, "remove-clones");
}

static Changes count_changes(const Module *module) {
    Changes changes = {0};
    for (uint32_t i = 0; i < module->stages.count; i++)
        changes.looked_at_copies |= is_about_copies(module->stages.items[i].pass);
    // Both passes may explain the same copy, and the second may remove what the first kept.
    Arena *scratch = arena_new(module->ctx->arena);
    Map settled = {0};
    for (uint32_t i = module->remarks.count; i-- > 0;) {
        const Remark *r = &module->remarks.items[i];
        CountAndBytes *tally = NULL;
        if (r->verdict == VERDICT_REMOVED && !is_about_copies(r->pass)) {
            tally = r->other ? &changes.merged : &changes.dead;
        } else if (r->verdict == VERDICT_REMOVED || r->verdict == VERDICT_IN_PLACE ||
                   r->verdict == VERDICT_COPY_KEPT) {
            uint32_t *latest = map_slot(scratch, &settled,
                                        MAP_KEY(qualified_name(module->ctx, r->subgraph, r->node)));
            const Remark *later = *latest == MAP_NONE ? NULL : &module->remarks.items[*latest];
            *latest = later ? *latest : i;
            if (r->verdict != VERDICT_COPY_KEPT)
                tally = &changes.copies_removed;
            else if (!later || (text_is(later->pass, r->pass) && later->verdict != VERDICT_REMOVED))
                tally = &changes.copies_kept;
        }
        if (tally)
            *tally = (CountAndBytes){tally->count + 1, sat_add(tally->bytes, r->bytes)};
    }
    arena_free(scratch);
    return changes;
}

static void put_text(Context *ctx, Value *dict, const char *key, const char *text) {
    if (text)
        dict_put(ctx, dict, key, string_value(ctx, text));
}

static Value describe_graphs(Context *ctx, const Module *module) {
    static const char *const slots[] = {"main", "forward", "backward"};
    const Graph *graphs[] = {module->main, module->forward, module->backward};
    Value all = EMPTY_DICT;
    for (size_t i = 0; i < COUNT_OF(graphs) && graphs[i]; i++) {
        const Graph *g = graphs[i];
        Value one = EMPTY_DICT;
        put_text(ctx, &one, "kind", graph_kind_name(g->kind));
        dict_put(ctx, &one, "nodes", INT_VALUE(g->count));
        dict_put(ctx, &one, "inputs", INT_VALUE(g->n_inputs));
        dict_put(ctx, &one, "outputs", INT_VALUE(graph_n_outputs(g)));
        if (g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD)
            dict_put(ctx, &one, "num_fwd_outputs", INT_VALUE(g->num_fwd_outputs));
        dict_put(ctx, &all, slots[i], one);
    }
    return all;
}

// Times are left out unless asked for, so that a report is the same on every run.
static Value describe_passes(Context *ctx, const Module *module) {
    Value passes = EMPTY_LIST;
    for (uint32_t i = 1; i < module->stages.count; i++) {
        const Stage *stage = &module->stages.items[i];
        Value pass = EMPTY_DICT;
        put_text(ctx, &pass, "name", stage->pass);
        dict_put(ctx, &pass, "nodes", INT_VALUE(stage_nodes(stage)));
        if (option_flag(&ctx->options, "time-passes", false))
            dict_put(ctx, &pass, "seconds", FLOAT_VALUE(stage->seconds));
        value_push(ctx, &passes, pass);
    }
    return passes;
}

static Value describe_copies(Context *ctx, const Module *module) {
    Changes changes = count_changes(module);
    Value copies = EMPTY_DICT;
    dict_put(ctx, &copies, "removed", INT_VALUE(changes.copies_removed.count));
    dict_put(ctx, &copies, "removed_bytes", INT_VALUE(changes.copies_removed.bytes));
    dict_put(ctx, &copies, "kept", INT_VALUE(changes.copies_kept.count));
    dict_put(ctx, &copies, "kept_bytes", INT_VALUE(changes.copies_kept.bytes));
    return copies;
}

static Value describe_diagnostics(Context *ctx) {
    Value list = EMPTY_LIST;
    for (uint32_t i = 0; i < ctx->diags.list.count; i++) {
        const Diagnostic *d = &ctx->diags.list.items[i];
        Value entry = EMPTY_DICT;
        put_text(ctx, &entry, "severity", severity_name(d->severity));
        put_text(ctx, &entry, "code", d->code);
        put_text(ctx, &entry, "message", d->message);
        put_text(ctx, &entry, "file", d->place.file);
        if (d->place.line) {
            dict_put(ctx, &entry, "line", INT_VALUE(d->place.line));
            dict_put(ctx, &entry, "column", INT_VALUE(d->place.column ? d->place.column : 1));
        }
        value_push(ctx, &list, entry);
    }
    return list;
}

static Value describe_remarks(Context *ctx, const Module *module) {
    Value list = EMPTY_LIST;
    const char **briefs = NEW(ctx->arena, const char *, ctx->sources.count);
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        if (r->source && !briefs[r->source->index])
            briefs[r->source->index] = source_brief(ctx->arena, r->source);
        Value entry = EMPTY_DICT;
        put_text(ctx, &entry, "node", r->node);
        put_text(ctx, &entry, "verdict", verdict_name(r->verdict));
        put_text(ctx, &entry, "reason", r->reason);
        dict_put(ctx, &entry, "bytes", INT_VALUE(r->bytes));
        put_text(ctx, &entry, "pass", r->pass);
        put_text(ctx, &entry, "graph", graph_kind_name(r->graph));
        if (r->subgraph)
            put_text(ctx, &entry, "subgraph", r->subgraph);
        put_text(ctx, &entry, "other", r->other);
        put_text(ctx, &entry, "module", r->module);
        put_text(ctx, &entry, "source", r->source ? briefs[r->source->index] : NULL);
        value_push(ctx, &list, entry);
    }
    return list;
}

Value report_build(Context *ctx, const Module *module, Status status, bool with_remarks) {
    Value report = EMPTY_DICT;
    put_text(ctx, &report, "graphopt", GRAPHOPT_VERSION);
    dict_put(ctx, &report, "status", INT_VALUE(status));
    if (module) {
        put_text(ctx, &report, "input", module->path);
        dict_put(ctx, &report, "graphs", describe_graphs(ctx, module));
        dict_put(ctx, &report, "passes", describe_passes(ctx, module));
        dict_put(ctx, &report, "checked", BOOL_VALUE(module->checked));
        dict_put(ctx, &report, "copies", describe_copies(ctx, module));
        for (uint32_t i = 0; i < module->figures.count; i++)
            dict_put(ctx, &report, module->figures.items[2 * i].text,
                     module->figures.items[2 * i + 1]);
    }
    dict_put(ctx, &report, "diagnostics", describe_diagnostics(ctx));
    if (module && with_remarks)
        dict_put(ctx, &report, "remarks", describe_remarks(ctx, module));
    return report;
}

static void write_sizes(Buf *out, const Module *module) {
    const Stage *input = module->stages.count ? &module->stages.items[0] : NULL;
    const Graph *first = input ? input->main : module->main;
    buf_printf(out, "%s: %s%sgraph of %s nodes", module->path,
               first->kind == GRAPH_PLAIN ? "" : graph_kind_name(first->kind),
               first->kind == GRAPH_PLAIN ? "" : " ", format_count(first->count).text);
    if (module->forward)
        buf_printf(out, " -> forward of %s, backward of %s",
                   format_count(module->forward->count).text,
                   format_count(module->backward->count).text);
    else if (module->main->count != first->count)
        buf_printf(out, " -> %s", format_count(module->main->count).text);
    buf_putc(out, '\n');
}

void summary_write(Buf *out, const Module *module) {
    Buf text = {.arena = arena_new(module->ctx->arena)};
    Changes changes = count_changes(module);
    write_sizes(&text, module);
    if (changes.dead.count || changes.merged.count)
        buf_printf(&text, "  removed: %s dead nodes, %s repeated\n",
                   format_count(changes.dead.count).text, format_count(changes.merged.count).text);
    if (changes.looked_at_copies)
        buf_printf(&text, "  copies: %s removed (%s), %s kept (%s)\n",
                   format_count(changes.copies_removed.count).text,
                   format_bytes(changes.copies_removed.bytes).text,
                   format_count(changes.copies_kept.count).text,
                   format_bytes(changes.copies_kept.bytes).text);
    for (size_t i = 0; i < module->summary.size; i++) {
        buf_puts(&text, i == 0 || module->summary.data[i - 1] == '\n' ? "  " : "");
        buf_putc(&text, module->summary.data[i]);
    }
    if (module->checked)
        buf_printf(&text, "  checked: the result is proved to behave as the %s does\n",
                   module->corrected ? "corrected graph" : "input");
    buf_printable(out, buf_text(&text));
    arena_free(text.arena);
}
