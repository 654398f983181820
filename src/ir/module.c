#include "ir/module.h"

#include <inttypes.h>

Module *module_new(Context *ctx, const char *path) {
    Module *module = NEW(ctx->arena, Module, 1);
    *module = (Module){.ctx = ctx,
                       .path = intern(ctx, path),
                       .rank = -1,
                       .figures = EMPTY_DICT,
                       .summary = {.arena = ctx->arena},
                       .pass = "read",
                       .rewrite_limit = -1};
    return module;
}

uint32_t module_graphs(const Module *module, const Graph *graphs[2]) {
    graphs[0] = module->forward ? module->forward : module->main;
    graphs[1] = module->backward;
    return module->backward ? 2 : 1;
}

void remark(const Graph *g, NodeId id, Verdict verdict, int64_t bytes, NodeId other,
            const char *reason) {
    const Node *node = &g->nodes[id];
    Remark made = {.pass = g->module->pass,
                   .graph = g->kind,
                   .verdict = verdict,
                   .node = node->name,
                   .other = other == NO_NODE ? NULL : g->nodes[other].name,
                   .reason = reason,
                   .bytes = bytes,
                   .source = node->source,
                   .module = node->module,
                   .op = node->op,
                   .type = node->type,
                   .subgraph = g->module->in_subgraph};
    VEC_PUSH(g->ctx->arena, g->module->remarks, made);
}

const char *verdict_name(Verdict verdict) {
    static const char *const names[] = {
        [VERDICT_REMOVED] = "removed",         [VERDICT_IN_PLACE] = "in-place",
        [VERDICT_COPY_KEPT] = "copy-kept",     [VERDICT_SAVED] = "saved",
        [VERDICT_RECOMPUTED] = "recomputed",   [VERDICT_MOVED] = "moved",
        [VERDICT_INVALID] = "invalid",         [VERDICT_INVALID_PATH] = "invalid-path",
        [VERDICT_REPAIRED] = "repaired",       [VERDICT_NARROWED] = "narrowed",
        [VERDICT_REWRITTEN] = "rewritten",     [VERDICT_CHUNKED] = "chunked",
        [VERDICT_NOT_CHUNKED] = "not-chunked",
    };
    return names[verdict];
}

bool rewrite_allowed(const Graph *g, NodeId id, const char *what) {
    Module *module = g->module;
    int64_t number = ++module->rewrites;
    if (module->rewrite_limit < 0)
        return true;
    bool allowed = number <= module->rewrite_limit;
    // The two rewrites at the limit are the ones that a bisection needs to see.
    if (number == module->rewrite_limit || number - 1 == module->rewrite_limit)
        node_diag(g, id, SEVERITY_NOTE, "bisect", "%s rewrite %" PRId64 ": %s: %s at %s",
                  allowed ? "the last one made is" : "the first one skipped is", number,
                  module->pass, what, g->nodes[id].name);
    return allowed;
}

Graph *graph_new(Module *module, GraphKind kind, Str name) {
    Arena *arena = arena_new(module->ctx->arena);
    Graph *g = NEW(arena, Graph, 1);
    *g = (Graph){.ctx = module->ctx, .module = module, .arena = arena, .kind = kind};
    g->name = name ? name : intern(g->ctx, "GraphModule");
    return g;
}

const Kernel *kernel_intern(Module *module, const Kernel *kernel) {
    Context *ctx = module->ctx;
    Str key = kernel_key(ctx, kernel);
    uint32_t index = map_get(&module->kernels_by_key, MAP_KEY(key));
    if (index != MAP_NONE)
        return module->kernels.items[index];
    Kernel *made = NEW_COPY(ctx->arena, Kernel, kernel, 1);
    made->key = key;
    made->index = module->kernels.count;
    Value *trees[] = {&made->params, &made->constants, &made->configs, &made->compiled};
    for (size_t i = 0; i < COUNT_OF(trees); i++)
        *trees[i] = value_copy(ctx->arena, trees[i]);
    VEC_PUSH(ctx->arena, module->kernels, made);
    map_put(ctx->arena, &module->kernels_by_key, MAP_KEY(key), made->index);
    return made;
}
