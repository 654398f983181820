#include "read/text/text.h"

// A fragment returns whatever it computes and does not use.
static void return_unused(FxParser *p) {
    const Graph *g = p->g;
    bool *used = NEW(p->arena, bool, g->count);
    uint32_t from = p->stack.count;
    for (NodeId n = 0; n < g->count; n++)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            used[g->nodes[n].inputs[slot]] = true;
    for (NodeId n = p->inputs.count; n < g->count; n++)
        if (!used[n])
            VEC_PUSH(p->arena, p->stack, NODE_VALUE(n));
    add_output(p, pop_items(p, VALUE_TUPLE, from));
}

static void parse_body(FxParser *p) {
    Diags *diags = &p->ctx->diags;
    p->statement = p->at = p->block->text.data;
    if (p->function->syntax == SYNTAX_CODE)
        parse_signature(p);
    else if (p->function->syntax == SYNTAX_NODE_LIST)
        scan_line(p);
    bool is_list = p->function->syntax == SYNTAX_NODE_LIST || *p->block->text.data == '%';
    if (is_list)
        parse_placeholders(p);
    while (!p->failed && !p->in_return && *p->at) {
        if (accept(p, '\n'))
            continue;
        uint32_t reported = diags->list.count;
        (is_list ? parse_node_line : parse_code_line)(p);
        if (p->failed && p->reader->fragment &&
            text_is(diags->list.items[reported].code, "cut-short")) {
            diags->list.count = reported; // the broken last statement is dropped
            p->failed = p->in_return = false;
            break;
        }
    }
    if (!p->in_return && p->reader->fragment)
        return_unused(p);
    else if (!p->in_return)
        fail_cut_short(p);
}

static Str subgraph_name(TextReader *r, Str class_name) {
    Str name = class_name;
    if (map_get(&r->subgraph_names, MAP_KEY(name)) != MAP_NONE)
        name = fresh_name(r->ctx, class_name);
    map_put(r->arena, &r->subgraph_names, MAP_KEY(name), 0);
    return name;
}

// A fragment's undefined names become inputs. They are found by one reading and used by the next.
static void reread_with_inputs(FxParser *p, const FxParser *start) {
    FxParser first = *p;
    *p = *start;
    p->g = graph_new(first.g->module, GRAPH_PLAIN, first.g->name);
    graph_free(first.g);
    p->outside = first.missing;
    parse_body(p);
}

static Graph *parse_function(TextReader *r, const Function *function, KindHints *hints) {
    FxParser p = {.reader = r,
                  .ctx = r->ctx,
                  .function = function,
                  .block = &function->body,
                  .arena = arena_new(r->arena),
                  .hints = {.first_saved = -1, .first_gradient = -1}};
    for (uint32_t i = 0; i < function->children.count; i++) {
        const Function *child = function->children.items[i];
        const Graph *subgraph = parse_function(r, child, hints);
        if (!subgraph)
            return NULL;
        map_put(p.arena, &p.subgraphs, MAP_KEY(child->class_name), r->module->subgraphs.count);
        VEC_PUSH(r->ctx->arena, r->module->subgraphs, subgraph);
    }
    Str name = function->class_name ? function->class_name : intern(r->ctx, "GraphModule");
    const FxParser start = p;
    p.g = graph_new(r->module, GRAPH_PLAIN, function->parent ? subgraph_name(r, name) : name);
    parse_body(&p);
    if (function->stray_line)
        diag(&r->ctx->diags, SEVERITY_WARNING, (Place){r->doc->path, function->stray_line, 1},
             "foreign-lines",
             "left out this statement, and any like it: its prefix differs from that of the graph "
             "at line %u. If it belongs there, remove the prefixes",
             function->body.origins.items[0].line + 1);
    if (!p.failed && p.missing.count)
        reread_with_inputs(&p, &start);
    if (!p.failed && r->fragment && (p.outside.count || !function->complete))
        report_at(&p, p.block->text.data, SEVERITY_WARNING, "fragment",
                  "read as a fragment: %u undefined names became inputs%s", p.outside.count,
                  function->complete ? "" : ", and unused values became outputs");
    if (!p.failed && p.skipped)
        report_at(&p, p.first_skipped, SEVERITY_WARNING, "skipped-lines",
                  "skipped %u line%s in the graph that %s no statement", p.skipped,
                  p.skipped == 1 ? "" : "s", p.skipped == 1 ? "is" : "are");
    p.hints.skipped_lines = p.skipped;
    p.hints.half_class =
        text_is(function->class_name, "GraphModule") || text_is(function->class_name, "Repro");
    *hints = p.hints;
    arena_free(p.arena);
    return p.failed ? NULL : p.g;
}

Status text_parse(const Document *doc, const Dump *dump, Module *module, KindHints *hints) {
    Context *ctx = doc->ctx;
    Arena *arena = arena_new(ctx->arena);
    TextReader r = {.ctx = ctx,
                    .doc = doc,
                    .module = module,
                    .arena = arena,
                    .annotations.arena = arena,
                    .comments.arena = arena,
                    .fragment = option_flag(&ctx->options, "fragment", false)};
    Graph *g = parse_function(&r, dump->root, hints);
    if (g)
        script_read_types(&r, dump, g);
    module->main = g;
    hints->nodes = r.nodes;
    arena_free(arena);
    return g ? STATUS_OK : STATUS_BAD_INPUT;
}
