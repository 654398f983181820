// The public API's module functions. Each has a body, which runs under api_guard.
#include "api/handle.h"

#include "read/read.h"
#include "write/emit.h"
#include "write/json.h"
#include "write/report.h"

#include <stdlib.h>

const char *graphopt_version(void) {
    return GRAPHOPT_VERSION;
}

graphopt_status api_guard(graphopt_module *handle, Status (*body)(graphopt_module *, void *),
                          void *arguments) {
    if (!handle || handle->out_of_memory)
        return GRAPHOPT_NO_MEMORY;
    jmp_buf trap;
    jmp_buf *outer = arena_set_trap(handle->home->arena, &trap);
    if (setjmp(trap)) {
        arena_set_trap(handle->home->arena, outer);
        handle->out_of_memory = true;
        return GRAPHOPT_NO_MEMORY;
    }
    Status status = body(handle, arguments);
    arena_set_trap(handle->home->arena, outer);
    return (graphopt_status)status;
}

static Status set_up(graphopt_module *handle, void *arguments) {
    (void)arguments;
    handle->pipeline = pipeline_new(handle->home);
    handle->earlier_diagnostics.arena = handle->home->arena;
    return STATUS_OK;
}

graphopt_module *graphopt_new(void) {
    graphopt_module *handle = calloc(1, sizeof *handle);
    if (handle && (handle->ctx = handle->home = context_new()) &&
        api_guard(handle, set_up, NULL) == GRAPHOPT_OK)
        return handle;
    graphopt_free(handle);
    return NULL;
}

void graphopt_free(graphopt_module *module) {
    if (module)
        context_free(module->home);
    free(module);
}

static Status misuse(graphopt_module *handle, const char *problem) {
    return diag_bad_input(&handle->ctx->diags, NOWHERE, "usage", "%s", problem);
}

static Status set_option(graphopt_module *handle, void *arguments) {
    const Setting *setting = arguments;
    Context *ctx = handle->ctx;
    const char *name = setting->name ? setting->name : "";
    const OptionSpec *spec = pipeline_find_option(name);
    if (!spec)
        return diag_bad_input(&ctx->diags, NOWHERE, "unknown-option", "there is no option '%s'",
                              name);
    return option_set(&ctx->options, &ctx->diags, spec, setting->value);
}

graphopt_status graphopt_set_option(graphopt_module *module, const char *name, const char *value) {
    return api_guard(module, set_option, &(Setting){name, value});
}

typedef struct ReadRequest {
    const char *name;
    bool from_file;
    Bytes bytes;
} ReadRequest;

static Status load(graphopt_module *handle, const ReadRequest *request) {
    Context *ctx = handle->ctx;
    Bytes bytes = request->bytes;
    Status status = STATUS_OK;
    if (!request->name || (!bytes.data && bytes.size))
        return misuse(handle, "there is no input to read");
    if (request->from_file)
        status = input_read(ctx, intern(ctx, request->name), &bytes);
    else
        bytes.data = arena_strndup(ctx->arena, bytes.data, bytes.size);
    Input input;
    uint32_t index;
    Module *module;
    const char *number = option_text(&ctx->options, "graph", NULL);
    if (status == STATUS_OK)
        status = input_open(ctx, intern(ctx, request->name), bytes, &input);
    if (status == STATUS_OK)
        status = number ? input_number(&input, number, &index) : input_choose(&input, &index);
    if (status == STATUS_OK && (status = input_load(&input, index, &module)) == STATUS_OK)
        handle->module = module;
    return status;
}

static void format_diagnostics(Buf *out, const Diags *diags) {
    for (uint32_t i = 0; i < diags->list.count; i++)
        diag_format(out, &diags->list.items[i]);
}

// Each graph gets a context of its own, so that all its memory goes when it is replaced.
static Status read_input(graphopt_module *handle, void *request) {
    if (handle->running || handle->plugin)
        return misuse(handle, "a pass or plugin cannot read a graph into its own module");
    Context *old = handle->ctx, *ctx = context_within(handle->home->arena);
    format_diagnostics(&handle->earlier_diagnostics, &old->diags);
    ctx->options = old->options;
    ctx->strings.arena = arena_new(handle->home->arena);
    handle->ctx = handle->pipeline->ctx = ctx;
    handle->module = NULL;
    handle->status = load(handle, request);
    if (old != handle->home && !old->strings_lent)
        arena_free(old->strings.arena);
    if (old != handle->home)
        context_free(old);
    return handle->status;
}

graphopt_status graphopt_read_file(graphopt_module *module, const char *path) {
    return api_guard(module, read_input, &(ReadRequest){path, true});
}

graphopt_status graphopt_read_memory(graphopt_module *module, const char *name, const void *bytes,
                                     size_t size) {
    return api_guard(module, read_input,
                     &(ReadRequest){name ? name : "<memory>", false, {bytes, size}});
}

static Status run_passes(graphopt_module *handle, void *passes) {
    if (!handle->module)
        return misuse(handle, "no graph has been read");
    if (handle->running)
        return misuse(handle, "a pass cannot run passes on its own module");
    Status status = pipeline_parse(handle->pipeline, passes ? passes : "");
    handle->running = true;
    status = status == STATUS_OK ? pipeline_run(handle->pipeline, handle->module) : status;
    handle->running = false;
    return handle->status = status;
}

graphopt_status graphopt_run(graphopt_module *module, const char *passes) {
    return api_guard(module, run_passes, (void *)passes);
}

typedef struct WriteRequest {
    Status (*write)(graphopt_module *, const char *format, OutputFiles *);
    const char *format;
    graphopt_sink sink;
    void *user;
} WriteRequest;

static Status deliver(graphopt_module *handle, void *arguments) {
    const WriteRequest *request = arguments;
    if (!request->sink)
        return misuse(handle, "there is no sink to write to");
    OutputFiles files = {.arena = arena_new(handle->home->arena)};
    Status status = request->write(handle, request->format, &files);
    for (uint32_t i = 0; i < files.list.count && status == STATUS_OK; i++) {
        OutputFile *file = files.list.items[i];
        if (request->sink(request->user, file->name, buf_text(&file->contents),
                          file->contents.size))
            status = diag_bad_input(&handle->ctx->diags, NOWHERE, "cannot-write",
                                    "the sink refused '%s'", file->name);
    }
    arena_free(files.arena);
    return status;
}

static Status write_format(graphopt_module *handle, const char *format, OutputFiles *files) {
    const Emitter *emitter = emitter_find(library_emitters, format);
    if (!emitter)
        return diag_bad_input(&handle->ctx->diags, NOWHERE, "unknown-format",
                              "there is no format '%s'; the library writes json, fx and cuda",
                              format);
    return handle->module ? emitter->emit(handle->module, files)
                          : misuse(handle, "no graph has been read");
}

static Status write_report(graphopt_module *handle, const char *name, OutputFiles *files) {
    Value report = report_build(handle->ctx, handle->module, handle->status, true);
    Buf *out = files_add(files, name);
    json_write_plain(out, handle->ctx, &report, true);
    buf_putc(out, '\n');
    return STATUS_OK;
}

static Status write_summary(graphopt_module *handle, const char *name, OutputFiles *files) {
    if (!handle->module)
        return misuse(handle, "no graph has been read");
    summary_write(files_add(files, name), handle->module);
    return STATUS_OK;
}

static Status write_diagnostics(graphopt_module *handle, const char *name, OutputFiles *files) {
    Buf *out = files_add(files, name);
    buf_puts(out, buf_text(&handle->earlier_diagnostics));
    format_diagnostics(out, &handle->ctx->diags);
    return STATUS_OK;
}

static Status write_log(graphopt_module *handle, const char *name, OutputFiles *files) {
    buf_printable(files_add(files, name), buf_text(&handle->pipeline->log));
    return STATUS_OK;
}

graphopt_status graphopt_emit(graphopt_module *module, const char *format, graphopt_sink sink,
                              void *user) {
    return api_guard(module, deliver,
                     &(WriteRequest){write_format, format ? format : "", sink, user});
}

graphopt_status graphopt_report(graphopt_module *module, graphopt_sink sink, void *user) {
    return api_guard(module, deliver, &(WriteRequest){write_report, "report.json", sink, user});
}

graphopt_status graphopt_summary(graphopt_module *module, graphopt_sink sink, void *user) {
    return api_guard(module, deliver, &(WriteRequest){write_summary, "summary.txt", sink, user});
}

graphopt_status graphopt_diagnostics(graphopt_module *module, graphopt_sink sink, void *user) {
    return api_guard(module, deliver,
                     &(WriteRequest){write_diagnostics, "diagnostics.txt", sink, user});
}

graphopt_status graphopt_log(graphopt_module *module, graphopt_sink sink, void *user) {
    return api_guard(module, deliver, &(WriteRequest){write_log, "log.txt", sink, user});
}
