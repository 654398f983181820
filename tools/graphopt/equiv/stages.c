#include "tools/graphopt/equiv/stages.h"

#include "tools/graphopt/io.h"

typedef struct RunGraph {
    Module *module;
    bool tried;
    bool continued; // a later stage has been paired with it
} RunGraph;

typedef struct StepSearch {
    Cli *cli;
    const Input *run;
    RunGraph *stages;
    Status status;
} StepSearch;

static Module *load(StepSearch *s, uint32_t index) {
    RunGraph *stage = &s->stages[index];
    if (stage->tried)
        return stage->module;
    stage->tried = true;
    uint32_t first_diagnostic = s->cli->ctx->diags.list.count;
    if (input_load(s->run, index, &stage->module) == STATUS_OK)
        drop_assumptions(s->cli, first_diagnostic, false);
    else
        s->status = STATUS_BAD_INPUT;
    return stage->module;
}

// Is graph `index` one of `kinds`, and of the same compilation as graph `other`?
static bool is_stage(const StepSearch *s, uint32_t index, const char *kinds, uint32_t other) {
    const Listing *a = &s->run->graphs.items[index], *b = &s->run->graphs.items[other];
    return a->compile_id == b->compile_id && a->rank == b->rank &&
           text_listed(kinds, a->kind, strlen(a->kind));
}

static bool same_input_names(const Graph *a, const Graph *b) {
    bool same = a->n_inputs == b->n_inputs;
    for (uint32_t i = 0; same && i < a->n_inputs; i++)
        same = a->nodes[i].name == b->nodes[i].name;
    return same;
}

// A backward is compiled when it first runs, and a cached graph not at all, so the order alone does
// not tell which half a post-grad graph came from. The names of its inputs do.
static RunStep find_rewrite(StepSearch *s, uint32_t after) {
    const char *kinds = is_stage(s, after, "post-grad ", after)
                            ? "before-post-grad forward backward inference "
                            : "forward backward inference ";
    for (uint32_t i = after; i--;) {
        if (s->stages[i].continued || !is_stage(s, i, kinds, after))
            continue;
        if (!load(s, after) || !load(s, i))
            break;
        if (is_stage(s, i, "before-post-grad ", after) ||
            same_input_names(s->stages[i].module->main, s->stages[after].module->main))
            return (RunStep){2, {i, after}};
    }
    return (RunStep){0};
}

// The two graphs that AOTAutograd logged before a backward are its forward and their joint graph.
static RunStep find_partition(const StepSearch *s, uint32_t backward) {
    RunStep step = {3, {[2] = backward}};
    uint32_t missing = 2;
    for (uint32_t i = backward; missing && i--;)
        if (is_stage(s, i, missing == 2 ? "forward " : "joint ", backward))
            step.index[--missing] = i;
        else if (is_stage(s, i, "joint forward backward inference ", backward))
            break;
    return missing ? (RunStep){0} : step;
}

Status pair_stages(Cli *cli, const Input *run, RunSteps *steps) {
    StepSearch s = {cli, run, NEW(cli->ctx->arena, RunGraph, run->graphs.count)};
    for (uint32_t i = 0; i < run->graphs.count; i++) {
        RunStep step = is_stage(&s, i, "backward ", i)                     ? find_partition(&s, i)
                       : is_stage(&s, i, "before-post-grad post-grad ", i) ? find_rewrite(&s, i)
                                                                           : (RunStep){0};
        bool whole = step.count;
        for (uint32_t k = 0; k < step.count; k++) {
            step.module[k] = load(&s, step.index[k]);
            whole &= step.module[k] != NULL;
        }
        if (!whole)
            continue;
        s.stages[step.index[0]].continued = true;
        VEC_PUSH(cli->ctx->arena, *steps, step);
    }
    return s.status;
}
