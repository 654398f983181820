#include "triton/stated.h"
#include "support/units.h"
#include "triton/launch.h"

static bool parse_statement(Arena *arena, Context *ctx, const char *text, Statement *statement) {
    const char *colon = strchr(text, ':');
    if (!colon || colon == text)
        return false;
    *statement = (Statement){.text = text, .kernel = intern_n(ctx, text, (size_t)(colon - text))};
    if (!parse_int(text, (size_t)(colon - text), &statement->index) || statement->index < 0)
        statement->index = -1;
    for (const char *at = colon + 1; *at;) {
        size_t length = strcspn(at, ",");
        if (length == 0)
            return false;
        VEC_PUSH(arena, statement->arguments, intern_n(ctx, at, length));
        at += length + (at[length] == ',');
    }
    return true;
}

Status stated_writes_parse(Arena *arena, Context *ctx, StatedWrites *stated) {
    *stated = (StatedWrites){0};
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(&ctx->options, "writes", &cursor)) != NULL;) {
        Statement statement;
        if (!parse_statement(arena, ctx, text, &statement))
            return diag_bad_input(&ctx->diags, NOWHERE, "bad-writes",
                                  "--writes=%s is not of the form KERNEL:ARG,ARG, as in "
                                  "--writes=0:out_ptr",
                                  text);
        VEC_PUSH(arena, stated->list, statement);
    }
    return STATUS_OK;
}

static bool is_about(const Statement *statement, const Node *node) {
    if (!node_is_launch(node))
        return false;
    if (statement->index >= 0)
        return launch_index(node) == statement->index;
    return node->detail->kernel && node->detail->kernel->name == statement->kernel;
}

bool stated_writes_cover(const StatedWrites *stated, const Node *launch) {
    for (uint32_t i = 0; i < stated->list.count; i++)
        if (is_about(&stated->list.items[i], launch))
            return true;
    return false;
}

bool stated_writes_include(const StatedWrites *stated, const Node *launch, Str argument) {
    for (uint32_t i = 0; i < stated->list.count; i++) {
        const Statement *statement = &stated->list.items[i];
        for (uint32_t k = 0; k < statement->arguments.count; k++)
            if (statement->arguments.items[k] == argument && is_about(statement, launch))
                return true;
    }
    return false;
}

// A launch that the statement is about and that has the tensor `argument`, unless that is NULL.
static const Node *find_launch(const Statement *statement, const Module *module, Str argument) {
    const Graph *first = module->stages.count ? module->stages.items[0].main : module->main;
    for (uint32_t i = 0; i <= module->subgraphs.count; i++) {
        const Graph *g = i == 0 ? first : module->subgraphs.items[i - 1];
        for (NodeId n = 0; n < g->count; n++)
            if (is_about(statement, &g->nodes[n]) &&
                (!argument || launch_tensor(g, n, argument) != NO_NODE))
                return &g->nodes[n];
    }
    return NULL;
}

static const char *operand_names(Arena *arena, const Node *launch) {
    Buf names = {.arena = arena};
    const Value *arguments = launch_arguments(launch);
    for (uint32_t i = 0; i < arguments->count; i++)
        if (value_text(&arguments->items[2 * i]) &&
            arguments->items[2 * i + 1].kind == VALUE_OPERAND)
            buf_printf(&names, "%s%s", names.size ? ", " : "", arguments->items[2 * i].text);
    return buf_text(&names);
}

static Status check_statement(const Statement *statement, const Module *module) {
    Context *ctx = module->ctx;
    const Node *launch = find_launch(statement, module, NULL);
    if (!launch) {
        // Each graph of a log launches only some of its kernels.
        bool several = text_is(option_text(&ctx->options, "graph", NULL), "all");
        bool nameless = statement->index < 0 && module->kernels.count == 0;
        diag(&ctx->diags, several ? SEVERITY_WARNING : SEVERITY_ERROR, (Place){module->path, 0, 0},
             "bad-writes", "--writes=%s: the graph launches no kernel %s%s", statement->text,
             statement->kernel,
             nameless ? "; a text dump has no kernel names, so give the kernel_idx" : "");
        return several ? STATUS_OK : STATUS_BAD_INPUT;
    }
    for (uint32_t i = 0; i < statement->arguments.count; i++)
        if (!find_launch(statement, module, statement->arguments.items[i]))
            return diag_bad_input(&ctx->diags, (Place){module->path, launch->line, launch->column},
                                  "bad-writes",
                                  "--writes=%s: kernel %s has no tensor argument %s; it takes %s",
                                  statement->text, statement->kernel, statement->arguments.items[i],
                                  operand_names(ctx->arena, launch));
    return STATUS_OK;
}

Status stated_writes_check(const StatedWrites *stated, const Module *module) {
    Status status = STATUS_OK;
    for (uint32_t i = 0; i < stated->list.count && status == STATUS_OK; i++)
        status = check_statement(&stated->list.items[i], module);
    return status;
}
