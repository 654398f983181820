#include "pipeline/trace.h"

#include "support/linediff.h"
#include "write/fx/fx.h"

// Sets *named if --print-after names `pass`. Returns false if it names something else than a pass.
static bool scan_print_after(const Pipeline *pipeline, const char *pass, bool *named) {
    Context *ctx = pipeline->ctx;
    const char *list;
    for (uint32_t cursor = 0; (list = option_next(&ctx->options, "print-after", &cursor));)
        while (*(list += strspn(list, ","))) {
            Str name = intern_n(ctx, list, strcspn(list, ","));
            list += str_length(name);
            if (!text_is(name, "all") && !pipeline_find_pass(pipeline, name))
                return false;
            *named |= text_is(name, "all") || text_is(name, pass);
        }
    return true;
}

Status trace_check_options(const Pipeline *pipeline) {
    bool named = false;
    return scan_print_after(pipeline, "", &named) ? STATUS_OK : STATUS_BAD_INPUT;
}

static const char *listing(Arena *arena, const Stage *stage) {
    Buf out = {.arena = arena};
    buf_puts(&out, stage->forward ? "# forward\n" : "");
    fx_write_listing(&out, stage->forward ? stage->forward : stage->main);
    if (stage->backward) {
        buf_puts(&out, "# backward\n");
        fx_write_listing(&out, stage->backward);
    }
    return buf_text(&out);
}

void trace_stage(Pipeline *pipeline, const Stage *before, const Stage *after) {
    Arena *scratch = arena_new(pipeline->ctx->arena);
    bool named = false;
    scan_print_after(pipeline, after->pass, &named);
    if (named)
        buf_printf(&pipeline->log, "# After %s\n%s", after->pass, listing(scratch, after));
    if (option_flag(&pipeline->ctx->options, "print-changed", false)) {
        Buf hunks = {.arena = scratch};
        if (linediff_write(&hunks, listing(scratch, before), listing(scratch, after), 2))
            buf_printf(&pipeline->log, "--- before %s\n+++ after %s\n%s", after->pass, after->pass,
                       buf_text(&hunks));
        else
            buf_printf(&pipeline->log, "# %s changed nothing\n", after->pass);
    }
    arena_free(scratch);
}

void trace_time(Pipeline *pipeline, const char *step, double seconds) {
    if (option_flag(&pipeline->ctx->options, "time-passes", false))
        buf_printf(&pipeline->log, "%10.3f ms  %s\n", seconds * 1e3, step);
}
