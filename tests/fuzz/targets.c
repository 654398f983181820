#include "tests/fuzz/targets.h"

#include "ir/verify.h"
#include "pipeline/pipeline.h"
#include "read/json.h"
#include "read/read.h"
#include "tools/graphopt/test/case.h"
#include "triton/ttir.h"
#include "write/emit.h"
#include "write/json.h"
#include "write/report.h"

static const char *has_error(const Context *ctx) {
    for (uint32_t i = 0; i < ctx->diags.list.count; i++)
        if (ctx->diags.list.items[i].severity == SEVERITY_ERROR)
            return NULL;
    return "it failed without an error message";
}

static void release_context(void *ctx) {
    context_free(ctx);
}

// What graphopt writes, another process must read, and write again byte for byte.
static const char *round_trips(const Module *module) {
    Buf first = {.arena = module->ctx->arena}, second = first;
    json_write_module(&first, module);
    Context *ctx = context_new();
    arena_defer(module->ctx->arena, release_context, ctx);
    Module *again;
    Bytes written = {buf_text(&first), first.size};
    if (json_read_module(ctx, "written", written, &again) != STATUS_OK || !module_verify(again))
        return arena_printf(first.arena, "its JSON does not read back: %s",
                            VEC_LAST(ctx->diags.list).message);
    json_write_module(&second, again);
    const char *a = written.data, *b = buf_text(&second);
    while (*a && *a == *b)
        a++, b++;
    if (*a == *b)
        return NULL;
    return arena_printf(first.arena, "a round trip changes its JSON from %.60s to %.60s", a, b);
}

static const char *fuzz_json(Context *ctx, Bytes bytes) {
    Module *module;
    if (json_read_module(ctx, "fuzz", bytes, &module) != STATUS_OK || !module_verify(module))
        return has_error(ctx);
    return round_trips(module);
}

// FX text, logs and exports share an entry, since the format is detected; their seeds differ.
static const char *fuzz_input(Context *ctx, Bytes bytes) {
    Input input;
    if (input_open(ctx, "fuzz", bytes, &input) != STATUS_OK)
        return has_error(ctx);
    const char *problem = NULL;
    for (uint32_t i = 0; i < input.graphs.count && i < 4 && !problem; i++) {
        Module *module;
        problem =
            input_load(&input, i, &module) == STATUS_OK ? round_trips(module) : has_error(ctx);
    }
    return problem;
}

static const char *fuzz_sizes(Context *ctx, Bytes bytes) {
    Dim d = dim_parse(ctx, bytes.data, bytes.size);
    if (d == DIM_UNKNOWN)
        return NULL;
    Buf text = {.arena = ctx->arena};
    dim_print_canonical(&text, ctx, d);
    Dim again = dim_parse(ctx, text.data, text.size);
    if (again != DIM_UNKNOWN && dim_hint(ctx, again) != dim_hint(ctx, d))
        return "it has another value once printed";
    return dim_lt(ctx, d, d) ? "it is less than itself" : NULL;
}

static const char *fuzz_ttir(Context *ctx, Bytes bytes) {
    TtirModule module = ttir_parse(ctx->arena, bytes.data, bytes.size);
    if (!module.entry)
        return module.error ? NULL : "it failed without an error message";
    return ttir_access(ctx->arena, module.entry, NULL).arguments ? NULL : "it has no result";
}

static const char *fuzz_cases(Context *ctx, Bytes bytes) {
    Case parsed;
    if (case_parse(ctx->arena, &ctx->diags, "fuzz", bytes, &parsed) != STATUS_OK)
        return has_error(ctx);
    Buf updated = {.arena = ctx->arena};
    case_replace_output(&updated, bytes, "one\n\n  two\n");
    Bytes again = {buf_text(&updated), updated.size};
    if (case_parse(ctx->arena, &ctx->diags, "updated", again, &parsed) != STATUS_OK)
        return "it does not parse after --update";
    return NULL;
}

static const char *emit_everything(Module *module) {
    OutputFiles files = {.arena = module->ctx->arena};
    for (const Emitter *const *emitter = library_emitters; *emitter; emitter++)
        if ((*emitter)->emit(module, &files) != STATUS_OK && has_error(module->ctx))
            return has_error(module->ctx);
    Value report = report_build(module->ctx, module, STATUS_OK, true);
    json_write_plain(files_add(&files, "report"), module->ctx, &report, true);
    summary_write(files_add(&files, "summary"), module);
    return round_trips(module);
}

static const char *fuzz_pipeline(Context *ctx, Bytes bytes) {
    static const char *const pipelines[] = {
        "dce,cse,remove-clones,reinplace",
        "narrow-writes,remove-clones,reinplace,partition",
        "check-invalid",
        "repair-invalid,partition,reinplace{overwrite-saved=always},cse,remove-clones",
        "partition{memory-budget=0 frontier},reinplace{for-inductor}",
        "partition{max-peak=4KiB memory-model=inductor}",
        "chunk{chunk-rows=3},remove-clones,reinplace,partition",
        "chunk,reinplace,partition{max-peak=4KiB closest frontier}",
        "reinplace,partition{max-peak=4KiB closest max-offload=1GiB link-bandwidth=10TB}",
    };
    for (size_t i = 0; i < COUNT_OF(pipelines); i++) {
        Input input;
        Module *module;
        if (input_open(ctx, "fuzz", bytes, &input) != STATUS_OK ||
            input_load(&input, 0, &module) != STATUS_OK)
            return has_error(ctx);
        Pipeline *pipeline = pipeline_new(ctx);
        if (pipeline_parse(pipeline, pipelines[i]) != STATUS_OK)
            return "a pipeline of this target is out of date";
        Status status = pipeline_run(pipeline, module);
        // Types may contradict their ops here, so the check may rightly refuse a result. No pass
        // may leave a malformed graph, though.
        if (pipeline->culprit && strstr(VEC_LAST(ctx->diags.list).message, "malformed"))
            return arena_printf(ctx->arena, "%s: %s", pipelines[i],
                                VEC_LAST(ctx->diags.list).message);
        const char *problem = status == STATUS_OK ? emit_everything(module) : has_error(ctx);
        if (problem)
            return arena_printf(ctx->arena, "%s: %s", pipelines[i], problem);
    }
    return NULL;
}

const FuzzTarget fuzz_targets[] = {
    {"json", fuzz_json},    {"text", fuzz_input},        {"logs", fuzz_input},
    {"export", fuzz_input}, {"sizes", fuzz_sizes},       {"ttir", fuzz_ttir},
    {"cases", fuzz_cases},  {"pipeline", fuzz_pipeline}, {0},
};
