// What became of one node, from the passes' remarks.
#include "tools/graphopt/explain/explain.h"

#include "analysis/sides.h"
#include "support/units.h"
#include "write/report.h"

enum { MOST_NAMES = 6, MOST_RELATED = 8 };

// The joint before the halves, those before the subgraphs, and the newest of each first.
Status find_node(const Module *module, const char *name, FoundNode *found) {
    Context *ctx = module->ctx;
    GraphList graphs = {0}, subgraphs = subgraph_versions(ctx->arena, module);
    VEC_PUSH(ctx->arena, graphs, module->main);
    for (uint32_t i = module->stages.count; i-- > 0;)
        VEC_PUSH(ctx->arena, graphs, module->stages.items[i].main);
    for (int half = 0; module->forward && half < 2; half++)
        VEC_PUSH(ctx->arena, graphs, half ? module->backward : module->forward);
    const char *nearest = NULL;
    for (uint32_t i = 0; i < graphs.count + subgraphs.count; i++) {
        bool top = i < graphs.count;
        const Graph *g =
            top ? graphs.items[i] : subgraphs.items[graphs.count + subgraphs.count - 1 - i];
        const char *prefix = top ? "" : arena_printf(ctx->arena, "%s.", g->name);
        const char *own = name + (text_starts(name, prefix) ? strlen(prefix) : 0);
        *found = (FoundNode){g, graph_find(g, own), top ? NULL : g->name};
        if (found->id != NO_NODE)
            return STATUS_OK;
        for (NodeId n = 0; (!i || !top) && n + 1 < g->count; n++)
            nearest = text_nearer(own, nearest, g->nodes[n].name);
    }
    return diag_bad_input(&ctx->diags, (Place){.file = module->path}, "no-such-node",
                          "the graph has no node named %s%s", name,
                          nearest ? arena_printf(ctx->arena, "; did you mean %s?", nearest) : "");
}

static void print_names(Buf *out, const Graph *g, const NodeId *ids, uint32_t count) {
    for (uint32_t i = 0; i < count && i < MOST_NAMES; i++)
        buf_printf(out, "%s%s", i ? ", " : "", g->nodes[ids[i]].name);
    if (count > MOST_NAMES)
        buf_printf(out, " and %s more", format_count(count - MOST_NAMES).text);
}

static void print_definition(Buf *out, const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    buf_puts(out, node->name);
    if (node->type->kind != TYPE_UNKNOWN)
        buf_printf(out, ": %s", type_brief(out->arena, g->ctx, node->type));
    if (id < g->n_inputs) {
        buf_puts(out, ", an input");
    } else {
        buf_printf(out, " = %s(", node->op->name);
        print_names(out, g, node->inputs, node->n_inputs);
        buf_putc(out, ')');
    }
    buf_putc(out, '\n');
    if (type_bytes_hint(g->ctx, node->type))
        buf_printf(out, "  size:    %s\n", format_bytes(type_bytes_hint(g->ctx, node->type)).text);
    if (node->source)
        buf_printf(out, "  source:  %s\n", source_brief(out->arena, node->source));
    if (node->module)
        buf_printf(out, "  module:  %s\n", node->module);
    if (node->detail->target && id < g->n_inputs)
        buf_printf(out, "  name:    %s\n", node->detail->target);
    if (node->detail->origin)
        buf_printf(out, "  origin:  a pass made it for %s\n", node->detail->origin);
    Users users = graph_users(out->arena, g);
    if (users.start[id + 1] > users.start[id]) {
        buf_puts(out, "  users:   ");
        print_names(out, g, users.list + users.start[id], users.start[id + 1] - users.start[id]);
        buf_putc(out, '\n');
    }
    if (g->kind == GRAPH_JOINT && id + 1 < g->count) {
        Sides sides = sides_analyse(out->arena, g, g->num_fwd_outputs);
        buf_printf(out, "  side:    %s: %s\n", side_name(side_of(&sides, id)),
                   side_reason(out->arena, &sides, id));
    }
}

static void print_remark(Buf *out, const Remark *r, bool with_node) {
    buf_printf(out, "%s%s", with_node ? "  " : "", r->pass ? r->pass : "input");
    if (r->graph == GRAPH_FORWARD || r->graph == GRAPH_BACKWARD)
        buf_printf(out, ", in the %s", graph_kind_name(r->graph));
    buf_puts(out, ": ");
    if (with_node)
        buf_printf(out, "%s: ", r->node);
    for (const char *c = verdict_name(r->verdict); *c; c++)
        buf_putc(out, *c == '_' || *c == '-' ? ' ' : *c);
    if (r->bytes)
        buf_printf(out, " (%s)", format_bytes(r->bytes).text);
    buf_printf(out, ": %s\n", r->reason ? r->reason : "");
}

// Decisions about a multi-output op fall on it or on its getitems, so each shows the other's.
static Map family_of(Arena *arena, const Graph *g, NodeId id) {
    Map family = {0};
    const Remark *saving =
        g->kind == GRAPH_PLAIN ? NULL : find_saving(g->module, g->nodes[id].name);
    if (saving)
        map_put(arena, &family, MAP_KEY(saving->node), 1);
    if (g->nodes[id].op->code == OP_GETITEM)
        map_put(arena, &family, MAP_KEY(g->nodes[g->nodes[id].inputs[0]].name), 1);
    for (NodeId n = id + 1; n < g->count; n++)
        if (g->nodes[n].op->code == OP_GETITEM && g->nodes[n].inputs[0] == id)
            map_put(arena, &family, MAP_KEY(g->nodes[n].name), 1);
    return family;
}

static void print_related(Buf *out, const Module *module, FoundNode found) {
    Str name = found.graph->nodes[found.id].name;
    Map family = family_of(out->arena, found.graph, found.id);
    uint32_t count = 0;
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        if (r->subgraph != found.subgraph || r->node == name ||
            (r->other != name && map_get(&family, MAP_KEY(r->node)) == MAP_NONE))
            continue;
        if (count++ == 0)
            buf_puts(out, "\nrelated decisions:\n");
        if (count <= MOST_RELATED)
            print_remark(out, r, true);
    }
    if (count > MOST_RELATED)
        buf_printf(out, "  and %s more\n", format_count(count - MOST_RELATED).text);
}

const Remark *find_saving(const Module *module, Str name) {
    const Graph *g = module->main;
    NodeId id = graph_find(g, name);
    if (id == NO_NODE)
        return NULL;
    Arena *arena = module->ctx->arena;
    StorageMap storage = storage_analyse(arena, g);
    bool *part = NEW(arena, bool, g->count);
    Map parts = {0};
    for (NodeId n = id; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        part[n] = n == id ||
                  (node->n_inputs && part[node->inputs[0]] &&
                   (node->op->code == OP_GETITEM ||
                    (storage.of[n] != NO_STORAGE && storage.of[n] == storage.of[node->inputs[0]])));
        if (part[n])
            map_put(arena, &parts, MAP_KEY(node->name), 1);
    }
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        if (r->verdict == VERDICT_SAVED && map_get(&parts, MAP_KEY(r->node)) != MAP_NONE)
            return r;
    }
    return NULL;
}

static const char *fate_without_remark(const Module *module, Str name) {
    if (!module->forward)
        return graph_find(module->main, name) == NO_NODE ? "it is gone from the graph"
                                                         : "no pass changed it";
    const Remark *saving = find_saving(module, name);
    if (saving)
        return arena_printf(module->ctx->arena, "it is saved in the form of %s", saving->node);
    NodeId forward = graph_find(module->forward, name);
    NodeId backward = graph_find(module->backward, name);
    if (forward == NO_NODE && backward == NO_NODE)
        return "neither half has it";
    if (forward != NO_NODE && backward != NO_NODE)
        return "both halves have it";
    return forward == NO_NODE ? "only the backward has it"
                              : "only the forward has it: it is neither saved nor recomputed";
}

// Lists the nodes of `g` that call the subgraph. `where` says which graph that is.
static void print_callers(Buf *out, const Graph *g, Str subgraph, const char *where) {
    U32Vec callers = {0};
    for (NodeId n = 0; n < g->count; n++)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            const Graph *body = g->nodes[g->nodes[n].inputs[slot]].detail->subgraph;
            if (body && body->name == subgraph)
                VEC_PUSH(out->arena, callers, n);
        }
    if (!callers.count)
        return;
    buf_puts(out, "  run by:  ");
    print_names(out, g, callers.items, callers.count);
    buf_printf(out, ", in %s\n", where);
}

// The subgraph that holds the node, what runs that, and the subgraphs' other nodes of its name.
static void print_subgraphs(Buf *out, const Module *module, FoundNode found) {
    Str name = found.graph->nodes[found.id].name;
    const Graph *tops[2];
    if (found.subgraph)
        buf_printf(out, "  inside:  the subgraph %s\n", found.subgraph);
    for (uint32_t i = 0, count = module_graphs(module, tops); found.subgraph && i < count; i++)
        print_callers(out, tops[i], found.subgraph,
                      count == 1 ? "the graph"
                      : i        ? "the backward"
                                 : "the forward");
    Buf others = {.arena = out->arena};
    for (uint32_t i = 0, listed = 0; i < module->subgraphs.count; i++) {
        const Graph *body = module->subgraphs.items[i];
        if (found.subgraph)
            print_callers(out, body, found.subgraph, body->name);
        if (body->name != found.subgraph && graph_find(body, name) != NO_NODE &&
            listed++ < MOST_NAMES)
            buf_printf(&others, "%s%s.%s", others.size ? ", " : "", body->name, name);
    }
    if (others.size)
        buf_printf(out, "  see also: %s\n", buf_text(&others));
}

Value print_node(Buf *out, const Module *module, FoundNode found) {
    Context *ctx = module->ctx;
    Str name = found.graph->nodes[found.id].name;
    print_definition(out, found.graph, found.id);
    print_subgraphs(out, module, found);
    buf_putc(out, '\n');
    Value verdicts = EMPTY_LIST;
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        if (r->node == name && r->subgraph == found.subgraph) {
            print_remark(out, r, false);
            value_push(ctx, &verdicts, string_value(ctx, verdict_name(r->verdict)));
        }
    }
    if (!verdicts.count)
        buf_printf(out, "%s\n",
                   found.subgraph ? "no pass remarked on it" : fate_without_remark(module, name));
    print_related(out, module, found);
    Value figures = EMPTY_DICT;
    dict_put(ctx, &figures, "node", string_value(ctx, name));
    if (found.subgraph)
        dict_put(ctx, &figures, "subgraph", string_value(ctx, found.subgraph));
    dict_put(ctx, &figures, "verdicts", verdicts);
    return figures;
}
