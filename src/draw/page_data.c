// What the page knows. Strings stand once, in a table, and so does a node that no pass changed.
#include "draw/page.h"

#include "analysis/storage.h"
#include "ir/effects.h"
#include "rewrite/lower.h"
#include "support/hash.h"
#include "target/memory.h"
#include "write/fx/fx.h"
#include "write/json.h"
#include "write/report.h"

typedef struct PageWriter {
    Arena *arena;
    Buf *out;
    const Module *module;
    StrPool pool;
    Str subgraph; // the name of the one whose nodes are being added, or NULL
    Buf strings, nodes, graphs, scratch;
    Map node_index, graph_index, type_text, source_text, code_text;
} PageWriter;

static void next_item(Buf *list) {
    if (list->size && list->data[list->size - 1] != '[')
        buf_putc(list, ',');
}

static void put_int(Buf *list, int64_t value) {
    next_item(list);
    buf_int(list, value);
}

static void open_list(Buf *list) {
    next_item(list);
    buf_putc(list, '[');
}

// Its index in the table, where 0 is the empty string.
static uint32_t string(PageWriter *d, const char *text) {
    uint32_t count = d->pool.set.count;
    Str s = pool_intern(&d->pool, text ? text : "", text ? strlen(text) : 0);
    if (d->pool.set.count > count) {
        next_item(&d->strings);
        buf_json_string(&d->strings, s, str_length(s));
    }
    return str_index(s);
}

static uint32_t name_string(PageWriter *d, Str subgraph, Str name) {
    return string(d, qualified_name(d->module->ctx, subgraph, name));
}

static Buf *fresh_scratch(PageWriter *d) {
    d->scratch.size = 0;
    return &d->scratch;
}

static uint32_t type_string(PageWriter *d, const Type *type) {
    uint32_t *slot = map_slot(d->arena, &d->type_text, MAP_KEY(type));
    if (*slot == MAP_NONE) {
        Buf *text = fresh_scratch(d);
        if (type && type->kind != TYPE_UNKNOWN)
            type_print(text, d->module->ctx, type);
        *slot = string(d, buf_text(text));
    }
    return *slot;
}

static uint32_t source_string(PageWriter *d, const Source *source) {
    uint32_t *slot = map_slot(d->arena, &d->source_text, MAP_KEY(source));
    if (*slot == MAP_NONE) {
        Buf *text = fresh_scratch(d);
        if (source && source->file)
            buf_printf(text, "%s:%u", source->file, source->line);
        if (source && source->function)
            buf_printf(text, " in %s", source->function);
        if (source && source->code)
            buf_printf(text, "\n%s", source->code);
        *slot = string(d, buf_text(text));
    }
    return *slot;
}

// A kernel's source, or a subgraph's listing.
static uint32_t code_string(PageWriter *d, const NodeDetail *detail) {
    const void *owner = detail->kernel ? (const void *)detail->kernel : detail->subgraph;
    uint32_t *slot = map_slot(d->arena, &d->code_text, MAP_KEY(owner));
    if (*slot == MAP_NONE) {
        Buf *text = fresh_scratch(d);
        if (detail->kernel && detail->kernel->source)
            buf_puts(text, detail->kernel->source);
        else if (detail->subgraph)
            fx_write_listing(text, detail->subgraph);
        *slot = string(d, buf_text(text));
    }
    return *slot;
}

static void add_marks(Buf *text, const Graph *g, const Node *node) {
    const char *before = "  # ";
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        if (node_mark(node, slot) == MARK_NONE)
            continue;
        buf_printf(text, "%s%s %s", before,
                   node_mark(node, slot) == MARK_FRESH ? "no copy of" : "in place of",
                   g->nodes[node->inputs[slot]].name);
        before = ", ";
    }
}

// The right-hand side of its statement.
static uint32_t call_string(PageWriter *d, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    if (node->op->code == OP_INPUT)
        return string(d, node->detail->target == node->name ? NULL : node->detail->target);
    Buf *text = fresh_scratch(d);
    fx_write_node(text, g, id);
    add_marks(text, g, node);
    const char *call = buf_text(text);
    const char *equals = node->op->code == OP_OUTPUT ? NULL : strstr(call, " = ");
    call = equals ? equals + strlen(" = ") : call;
    return string(d, text_starts(call, "torch.ops.") ? call + strlen("torch.ops.") : call);
}

static uint32_t add_node(PageWriter *d, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    uint32_t fields[] = {name_string(d, d->subgraph, node->name),
                         string(d, node_called_op(node)->name),
                         type_string(d, node->type),
                         call_string(d, g, id),
                         source_string(d, node->source),
                         string(d, node->module),
                         code_string(d, node->detail),
                         name_string(d, d->subgraph, node->detail->origin)};
    uint32_t count = d->node_index.count;
    uint32_t *slot = map_slot(d->arena, &d->node_index, hash_bytes(fields, sizeof fields));
    if (*slot != MAP_NONE)
        return *slot;
    *slot = count;
    open_list(&d->nodes);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        put_int(&d->nodes, fields[i]);
    put_int(&d->nodes, type_bytes_hint(g->ctx, node->type));
    for (uint32_t i = 0; i < node->n_inputs; i++)
        put_int(&d->nodes, name_string(d, d->subgraph, g->nodes[node->inputs[i]].name));
    buf_putc(&d->nodes, ']');
    return count;
}

static uint32_t add_graph(PageWriter *d, const Graph *g) {
    uint32_t index = map_get(&d->graph_index, MAP_KEY(g));
    if (index != MAP_NONE)
        return index;
    index = d->graph_index.count;
    map_put(d->arena, &d->graph_index, MAP_KEY(g), index);
    next_item(&d->graphs);
    buf_printf(&d->graphs, "{\"kind\":\"%s\",\"nodes\":[", graph_kind_name(g->kind));
    for (NodeId n = 0; n < g->count; n++)
        put_int(&d->graphs, add_node(d, g, n));
    buf_puts(&d->graphs, "]}");
    return index;
}

static void open_member(const PageWriter *d, const char *key) {
    buf_printf(d->out, ",\n\"%s\":[", key);
}

static void write_stage(PageWriter *d, const Stage *stage) {
    open_list(d->out);
    put_int(d->out, string(d, stage->pass));
    put_int(d->out, add_graph(d, stage->forward ? stage->forward : stage->main));
    if (stage->forward)
        put_int(d->out, add_graph(d, stage->backward));
    buf_putc(d->out, ']');
}

// A pass that ends with a finding leaves no stage, but may have changed the graph.
static void write_stages(PageWriter *d) {
    const Module *m = d->module;
    const Stage *last = m->stages.count ? &VEC_LAST(m->stages) : NULL;
    open_member(d, "stages");
    for (uint32_t i = 0; i < m->stages.count; i++)
        write_stage(d, &m->stages.items[i]);
    if (!last || last->main != m->main || last->forward != m->forward ||
        last->backward != m->backward)
        write_stage(d, &(Stage){last ? m->pass : "input", m->main, m->forward, m->backward});
    buf_putc(d->out, ']');
}

static void write_subgraphs(PageWriter *d) {
    GraphList versions = subgraph_versions(d->arena, d->module);
    open_member(d, "subgraphs");
    for (uint32_t i = 0; i < versions.count; i++) {
        open_list(d->out);
        put_int(d->out, string(d, d->subgraph = versions.items[i]->name));
        put_int(d->out, add_graph(d, versions.items[i]));
        buf_putc(d->out, ']');
    }
    buf_putc(d->out, ']');
}

static void write_remarks(PageWriter *d) {
    open_member(d, "remarks");
    for (uint32_t i = 0; i < d->module->remarks.count; i++) {
        const Remark *r = &d->module->remarks.items[i];
        const char *fields[] = {qualified_name(d->module->ctx, r->subgraph, r->node),
                                verdict_name(r->verdict),
                                r->reason,
                                qualified_name(d->module->ctx, r->subgraph, r->other),
                                graph_kind_name(r->graph),
                                r->pass};
        open_list(d->out);
        for (size_t k = 0; k < COUNT_OF(fields); k++)
            put_int(d->out, string(d, fields[k]));
        put_int(d->out, r->bytes);
        buf_putc(d->out, ']');
    }
    buf_putc(d->out, ']');
}

// Each with the node that made its storage, which the summary charges for it.
static void write_saved(PageWriter *d) {
    const Graph *g = d->module->forward ? d->module->forward : d->module->main;
    open_member(d, "saved");
    if (g->kind == GRAPH_FORWARD) {
        StorageMap map = storage_analyse(d->arena, g);
        bool *counted = NEW(d->arena, bool, map.count);
        for (uint32_t i = g->num_fwd_outputs; i < graph_n_outputs(g); i++) {
            NodeId n = graph_output_node(g, i);
            if (n == NO_NODE)
                continue;
            StorageId s = map.of[n];
            bool costs = s != NO_STORAGE && map.storages[s].kind == STORAGE_FRESH && !counted[s];
            if (costs)
                counted[s] = true;
            open_list(d->out);
            put_int(d->out, string(d, g->nodes[n].name));
            put_int(d->out, string(d, g->nodes[s == NO_STORAGE ? n : map.storages[s].owner].name));
            put_int(d->out, costs ? storage_bytes(&map, s) : 0);
            buf_putc(d->out, ']');
        }
    }
    buf_putc(d->out, ']');
}

// Inputs are left out: a step of the timeline, as a step of the plot.
static uint32_t plot_step(const Timeline *t, uint32_t step) {
    uint32_t half = t->first->count, inputs = t->first->n_inputs;
    if (step < half)
        return step > inputs ? step - inputs : 0;
    return (step > half + t->second->n_inputs ? step - t->second->n_inputs : half) - inputs;
}

static void write_allocations(PageWriter *d, const char *key, const Timeline *t,
                              const Allocation *list, uint32_t count) {
    open_member(d, key);
    for (uint32_t i = 0; i < count; i++) {
        const Allocation *a = &list[i];
        const Node *node = &a->graph->nodes[a->node];
        int64_t fields[] = {
            string(d, node->name),
            string(d, node->detail->origin),
            type_string(d, node->type),
            a->kind,
            a->bytes,
            plot_step(t, a->first_step),
            plot_step(t, a->last_step < t->n_steps ? a->last_step : t->n_steps - 1)};
        open_list(d->out);
        for (size_t k = 0; k < COUNT_OF(fields); k++)
            put_int(d->out, fields[k]);
        buf_putc(d->out, ']');
    }
    buf_putc(d->out, ']');
}

static void write_memory(PageWriter *d) {
    const Graph *graphs[2] = {0};
    module_graphs(d->module, graphs);
    // The model may have been an option of the partitioner alone.
    Str planned = value_text(dict_get(dict_get(&d->module->figures, "frontier"), "memory_model"));
    MemoryModel model = text_is(planned, memory_model_name(MEMORY_INDUCTOR))
                            ? MEMORY_INDUCTOR
                            : memory_model_read(&d->module->ctx->options);
    Timeline t = memory_timeline(d->arena, graph_lower(graphs[0]),
                                 graphs[1] ? graph_lower(graphs[1]) : NULL, model);
    buf_printf(d->out, ",\n\"memory\":{\"model\":\"%s\",\"peakStep\":%u,\"backwardStep\":%u",
               memory_model_name(model), plot_step(&t, t.peak_step),
               t.second ? plot_step(&t, t.first->count) : 0);
    open_member(d, "classes");
    for (MemoryClass kind = 0; kind < MEMORY_CLASSES; kind++)
        put_int(d->out, string(d, memory_class_name(kind)));
    buf_putc(d->out, ']');
    open_member(d, "steps");
    for (uint32_t step = 0; step < t.n_steps; step++)
        if (timeline_node(&t, step)->op->code != OP_INPUT)
            put_int(d->out, string(d, timeline_node(&t, step)->name));
    buf_putc(d->out, ']');
    write_allocations(d, "allocations", &t, t.allocations, t.n_allocations);
    uint32_t count;
    const Allocation *on_host = timeline_on_host(d->arena, &t, &count);
    write_allocations(d, "host", &t, on_host, count);
    buf_putc(d->out, '}');
}

static void write_diagram(PageWriter *d, const Pictures *pictures) {
    const Diagram *diagram = pictures->diagrams.items;
    buf_printf(d->out, ",\n\"folding\":%u", string(d, diagram->note));
    open_member(d, "pictures");
    for (uint32_t i = 0; i < pictures->count; i++) {
        // Without the document type, which names a place on the network.
        Buf svg = pictures->items[i].text;
        const char *root = strstr(buf_text(&svg), "<svg");
        open_list(d->out);
        put_int(d->out, string(d, pictures->items[i].name));
        put_int(d->out, string(d, root));
        buf_putc(d->out, ']');
    }
    buf_putc(d->out, ']');
    open_member(d, "boxes");
    for (; pictures->count && diagram <= &VEC_LAST(pictures->diagrams); diagram++) {
        const Scene *s = diagram->scene;
        for (uint32_t b = 0; b < diagram->boxes.count; b++) {
            const U32Vec *members = &diagram->boxes.items[b].members;
            uint32_t first_layer = 0; // how many members are not repetitions; those come first
            while (first_layer < members->count - diagram->boxes.items[b].n_followers &&
                   diagram->repetition[members->items[first_layer]] ==
                       diagram->repetition[members->items[0]])
                first_layer++;
            open_list(d->out);
            put_int(d->out, first_layer);
            for (uint32_t i = 0; i < members->count; i++)
                put_int(d->out,
                        name_string(d, s->subgraph, s->items.items[members->items[i]].node->name));
            buf_putc(d->out, ']');
        }
    }
    buf_putc(d->out, ']');
}

static void write_table(const PageWriter *d, const char *key, const Buf *items) {
    open_member(d, key);
    buf_add(d->out, items->data, items->size);
    buf_putc(d->out, ']');
}

void page_write_data(Buf *out, const Module *module, const Pictures *pictures) {
    Arena *arena = arena_new(out->arena);
    Buf empty = {.arena = arena};
    PageWriter d = {arena, out, module, {.arena = arena}, NULL, empty, empty, empty, empty};
    string(&d, NULL);
    Value report = report_build(module->ctx, module, STATUS_OK, false);
    buf_puts(out, "{\"report\":");
    json_write_plain(out, module->ctx, &report, false);
    summary_write(fresh_scratch(&d), module);
    buf_printf(out, ",\n\"summary\":%u", string(&d, buf_text(&d.scratch)));
    write_stages(&d);
    write_subgraphs(&d);
    write_remarks(&d);
    write_saved(&d);
    write_memory(&d);
    write_diagram(&d, pictures);
    write_table(&d, "graphs", &d.graphs);
    write_table(&d, "nodes", &d.nodes);
    write_table(&d, "strings", &d.strings);
    buf_putc(out, '}');
    arena_free(arena);
}
