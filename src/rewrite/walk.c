#include "rewrite/walk.h"

#include "analysis/storage.h"
#include "ir/rewrite.h"

typedef struct Walk {
    Module *module;
    Map positions;           // of the subgraphs in module->subgraphs
    const Graph **rewritten; // by position
} Walk;

static const Graph *with_new_subgraphs(const Walk *w, const Graph *g) {
    Graph *copy = NULL;
    for (NodeId n = 0; w->positions.count && n < g->count; n++) {
        const Graph *old = g->nodes[n].detail->subgraph;
        const Graph *now = old ? w->rewritten[map_get(&w->positions, MAP_KEY(old))] : NULL;
        if (now != old) {
            copy = copy ? copy : graph_clone(g);
            graph_edit_detail(copy, n)->subgraph = now;
        }
    }
    return copy ? copy : g;
}

bool walk_enters(const Graph *g) {
    if (!option_flag(&g->ctx->options, "subgraphs", true))
        return false;
    Arena *scratch = arena_new(g->ctx->arena);
    StorageMap map = storage_analyse(scratch, g);
    bool writes = false;
    for (NodeId n = 0; n < g->n_inputs; n++)
        writes |= map.of[n] != NO_STORAGE && map.storages[map.of[n]].first_write != NO_NODE;
    arena_free(scratch);
    return !writes;
}

// `rewrite` may be NULL.
static Status visit(const Walk *w, GraphRewrite rewrite, const Graph **place) {
    const Graph *g = *place = with_new_subgraphs(w, *place);
    Arena *scratch = arena_new(g->ctx->arena);
    Status status = rewrite ? rewrite(g, scratch, place) : STATUS_OK;
    arena_free(scratch);
    return status;
}

Status module_rewrite(Module *module, WalkScope scope, GraphRewrite rewrite) {
    Arena *arena = arena_new(module->ctx->arena);
    uint32_t count = module->subgraphs.count;
    Walk w = {module, .rewritten = NEW_COPY(arena, const Graph *, module->subgraphs.items, count)};
    Status status = STATUS_OK;
    for (uint32_t i = 0; i < count && status == STATUS_OK; i++) {
        const Graph *body = w.rewritten[i];
        map_put(arena, &w.positions, MAP_KEY(body), i);
        module->in_subgraph = body->name;
        bool enters = scope == WALK_EVERYTHING || walk_enters(body);
        status = visit(&w, enters ? rewrite : NULL, &w.rewritten[i]);
    }
    module->in_subgraph = NULL;
    const Graph **places[] = {&module->main, &module->forward, &module->backward};
    bool changed = false;
    for (size_t i = 0; i < COUNT_OF(places) && *places[i] && status == STATUS_OK; i++) {
        const Graph *before = *places[i];
        bool enters = scope == WALK_EVERYTHING || i > 0 || !module->forward;
        status = visit(&w, enters ? rewrite : NULL, places[i]);
        changed |= *places[i] != before;
    }
    arena_free(arena);
    if (changed && status == STATUS_OK)
        module_find_subgraphs(module);
    return status;
}

// The verifier bounds the nesting.
static void add_subgraphs(Arena *arena, Map *seen, const Graph *g) {
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        const Graph *body = g->nodes[n].detail->subgraph;
        if (!body || map_get(seen, MAP_KEY(body)) != MAP_NONE)
            continue;
        map_put(arena, seen, MAP_KEY(body), 0);
        add_subgraphs(arena, seen, body);
        VEC_PUSH(g->ctx->arena, g->module->subgraphs, body);
    }
}

void module_find_subgraphs(Module *module) {
    Arena *arena = arena_new(module->ctx->arena);
    Map seen = {0};
    const Graph *graphs[] = {module->main, module->forward, module->backward};
    memset(&module->subgraphs, 0, sizeof module->subgraphs);
    for (size_t i = 0; i < COUNT_OF(graphs) && graphs[i]; i++)
        add_subgraphs(arena, &seen, graphs[i]);
    arena_free(arena);
}
