// The text of a pipeline, and the options that the library knows.
#include "pipeline/pipeline.h"

#include "read/read.h"
#include "write/emit.h"

const OptionSpec pipeline_options[] = {
    {"graph", OPTION_TEXT, "N|all", "which graph of a file that holds several, as `list` counts"},
    {"print-after", OPTION_TEXT, "PASS,...|all", "print the graphs after these passes"},
    {"print-changed", OPTION_FLAG, NULL, "print what each pass changed, as a diff"},
    {"time-passes", OPTION_FLAG, NULL, "print how long each step took"},
    {"bisect-limit", OPTION_INT, "N", "make only the first N optional rewrites, and name the last"},
    {"subgraphs", OPTION_FLAG, NULL, "run the passes on subgraphs too (default: true)"},
    {"check", OPTION_FLAG, NULL, "prove that the result behaves as the input does (default: true)"},
    {0},
};

Pipeline *pipeline_new(Context *ctx) {
    Pipeline *pipeline = NEW(ctx->arena, Pipeline, 1);
    pipeline->ctx = ctx;
    pipeline->log.arena = ctx->arena;
    return pipeline;
}

const Pass *pipeline_pass(const Pipeline *pipeline, uint32_t index) {
    for (const Pass *const *pass = pass_table; *pass; pass++)
        if (index-- == 0)
            return *pass;
    return index < pipeline->extra_passes.count ? pipeline->extra_passes.items[index] : NULL;
}

const OptionSpec *pipeline_find_option(const char *name) {
    const OptionSpec *spec = option_find(pipeline_options, name);
    spec = spec ? spec : option_find(read_options, name);
    for (const Pass *const *pass = pass_table; *pass && !spec; pass++)
        spec = option_find((*pass)->options, name);
    for (const Emitter *const *emitter = library_emitters; *emitter && !spec; emitter++)
        spec = option_find((*emitter)->options, name);
    return spec;
}

const Pass *pipeline_find_pass(const Pipeline *pipeline, const char *name) {
    const Pass *pass, *nearest = NULL;
    Buf all = {.arena = pipeline->ctx->arena};
    for (uint32_t i = 0; (pass = pipeline_pass(pipeline, i)); i++)
        if (text_is(pass->name, name))
            return pass;
    for (uint32_t i = 0; (pass = pipeline_pass(pipeline, i)); i++) {
        nearest = text_distance(name, pass->name) <= 2 && strlen(name) > 2 ? pass : nearest;
        buf_printf(&all, "%s%s", i ? ", " : "", pass->name);
    }
    if (nearest)
        diag_bad_input(&pipeline->ctx->diags, NOWHERE, "unknown-pass",
                       "there is no pass '%s'; did you mean '%s'?", name, nearest->name);
    else
        diag_bad_input(&pipeline->ctx->diags, NOWHERE, "unknown-pass",
                       "there is no pass '%s'; the passes are %s", name, buf_text(&all));
    return NULL;
}

// `text` is what stands between the braces: settings with spaces between them.
static Status parse_settings(Context *ctx, PipelineStep *step, char *text) {
    char *rest;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        char *value = strchr(word, '=');
        if (value)
            *value++ = '\0';
        const OptionSpec *spec = option_find(step->pass->options, word);
        if (!spec)
            return diag_bad_input(&ctx->diags, NOWHERE, "unknown-option",
                                  "pass '%s' has no option '%s'; --list-passes shows them all",
                                  step->pass->name, word);
        if (option_set(&step->options, &ctx->diags, spec, value) != STATUS_OK)
            return STATUS_BAD_INPUT;
    }
    return STATUS_OK;
}

Status pipeline_parse(Pipeline *pipeline, const char *text) {
    Context *ctx = pipeline->ctx;
    memset(&pipeline->steps, 0, sizeof pipeline->steps); // the old ones may lie in a freed context
    while (*(text += strspn(text, " ,"))) {
        size_t length = strcspn(text, " ,{");
        PipelineStep step = {pipeline_find_pass(pipeline, arena_strndup(ctx->arena, text, length)),
                             {.arena = ctx->arena}};
        if (!step.pass)
            return STATUS_BAD_INPUT;
        text += length;
        if (*text == '{') {
            length = strcspn(++text, "}");
            if (!text[length])
                return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                                      "the options of pass '%s' lack their closing }",
                                      step.pass->name);
            if (parse_settings(ctx, &step, arena_strndup(ctx->arena, text, length)) != STATUS_OK)
                return STATUS_BAD_INPUT;
            text += length + 1;
        }
        VEC_PUSH(ctx->arena, pipeline->steps, step);
    }
    return STATUS_OK;
}
