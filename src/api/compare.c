// Compares the graph that a module holds with another, which is read into the same context.
#include "api/handle.h"

#include "check/equiv/equiv.h"
#include "read/read.h"
#include "write/diff.h"

typedef struct CompareRequest {
    const char *name;
    Bytes bytes;
    bool wants_diff;
    graphopt_sink sink;
    void *user;
} CompareRequest;

static Status compare(graphopt_module *handle, void *arguments) {
    const CompareRequest *request = arguments;
    Context *ctx = handle->ctx;
    if (!handle->module || !request->bytes.data || (request->wants_diff && !request->sink))
        return diag_bad_input(&ctx->diags, NOWHERE, "usage",
                              "a comparison takes a graph that has been read, and another");
    Bytes bytes = request->bytes;
    bytes.data = arena_strndup(ctx->arena, bytes.data, bytes.size);
    Input input;
    uint32_t index;
    Module *other;
    Status status = input_open(ctx, request->name ? request->name : "<memory>", bytes, &input);
    if (status || (status = input_choose(&input, &index)) ||
        (status = input_load(&input, index, &other)))
        return status;
    if (!request->wants_diff) {
        EquivVerdict verdict = {0};
        status = equiv_modules(handle->module, other, NULL, &verdict);
        if (verdict.up_to)
            diag(&ctx->diags, SEVERITY_NOTE, NOWHERE, "up-to", "the graphs are %s",
                 verdict_words(ctx->arena, verdict));
        return status;
    }
    Buf text = {.arena = ctx->arena};
    diff_write(&text, (const Module *[]){handle->module, other},
               (const char *[]){handle->module->path, other->path}, DIFF_CONTEXT);
    return request->sink(request->user, "graph.diff", buf_text(&text), text.size) ? STATUS_BAD_INPUT
                                                                                  : STATUS_OK;
}

graphopt_status graphopt_equiv(graphopt_module *module, const char *name, const void *bytes,
                               size_t size) {
    return api_guard(module, compare, &(CompareRequest){name, {bytes, size}});
}

graphopt_status graphopt_diff(graphopt_module *module, const char *name, const void *bytes,
                              size_t size, graphopt_sink sink, void *user) {
    return api_guard(module, compare, &(CompareRequest){name, {bytes, size}, true, sink, user});
}
