#include "tests/unit/harness.h"

#include "pipeline/pipeline.h"
#include "read/read.h"
#include "write/fx/fx.h"

Context *test_context(void) {
    static Context *ctx;
    if (!ctx)
        ctx = context_new();
    return ctx;
}

const char *test_diagnostics(void) {
    Context *ctx = test_context();
    Buf out = {.arena = ctx->arena};
    for (uint32_t i = 0; i < ctx->diags.list.count; i++)
        diag_format(&out, &ctx->diags.list.items[i]);
    return buf_text(&out);
}

void test_option(const char *name, const char *value) {
    Context *ctx = test_context();
    const OptionSpec *spec = pipeline_find_option(name);
    cr_assert_not_null(spec, "no option %s", name);
    Status status = option_set(&ctx->options, &ctx->diags, spec, value);
    cr_assert_eq(status, STATUS_OK, "%s", test_diagnostics());
}

static Status load(const char *path, Bytes bytes, Module **module) {
    Input input;
    uint32_t index;
    Status status = input_open(test_context(), path, bytes, &input);
    status = status == STATUS_OK ? input_choose(&input, &index) : status;
    return status == STATUS_OK ? input_load(&input, index, module) : status;
}

Status test_try_load(const char *text, Module **module) {
    return load("test", (Bytes){text, strlen(text)}, module);
}

Module *test_load(const char *text) {
    Module *module = NULL;
    Status status = test_try_load(text, &module);
    cr_assert_eq(status, STATUS_OK, "%s", test_diagnostics());
    return module;
}

Module *test_load_file(const char *path) {
    Context *ctx = test_context();
    Module *module = NULL;
    Bytes bytes;
    Status status = file_read(ctx->arena, &ctx->diags, path, &bytes);
    status = status == STATUS_OK ? load(path, bytes, &module) : status;
    cr_assert_eq(status, STATUS_OK, "%s", test_diagnostics());
    return module;
}

Status test_run(Module *module, const char *passes) {
    Pipeline *pipeline = pipeline_new(module->ctx);
    Status status = pipeline_parse(pipeline, passes);
    return status == STATUS_OK ? pipeline_run(pipeline, module) : status;
}

const char *test_listing(const Graph *g) {
    Buf out = {.arena = g->ctx->arena};
    fx_write_listing(&out, g);
    return buf_text(&out);
}

NodeId test_node(const Graph *g, const char *name) {
    NodeId id = graph_find(g, name);
    cr_assert_neq(id, NO_NODE, "no node %s in:\n%s", name, test_listing(g));
    return id;
}
