// The loop that runs, verifies, times and checks passes.
#include "pipeline/pipeline.h"

#include "check/equiv/equiv.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "pipeline/trace.h"
#include "support/units.h"

typedef struct Run {
    Pipeline *pipeline;
    Module *module;
    Stage baseline;       // what the result must behave like
    uint32_t first_stage; // the first that could differ from the baseline
    const Options *reinplace_options;
    double verify_seconds, check_seconds, marking_seconds;
} Run;

static Stage current(const Module *module) {
    return (Stage){module->pass, module->main, module->forward, module->backward};
}

static void restore(Module *module, const Stage *stage) {
    module->main = stage->main;
    module->forward = stage->forward;
    module->backward = stage->backward;
}

static bool same_graphs(const Stage *a, const Stage *b) {
    return a->main == b->main && a->forward == b->forward && a->backward == b->backward;
}

static const Graph *without_marks(const Graph *g) {
    return g && graph_has_marks(g) ? graph_filter(g, NULL) : g;
}

static Stage unmarked(const Module *module) {
    return (Stage){module->pass, without_marks(module->main), without_marks(module->forward),
                   without_marks(module->backward)};
}

// The places of the graphs that would run.
static uint32_t running(Module *module, const Graph **places[2]) {
    places[0] = module->forward ? &module->forward : &module->main;
    places[1] = &module->backward;
    return module->forward ? 2 : 1;
}

static Status rewrite_graph(GraphRewrite rewrite, const Graph **place) {
    const Graph *g = *place, *result = g;
    Arena *scratch = arena_new(g->ctx->arena);
    Status status = rewrite(g, scratch, &result);
    arena_free(scratch);
    *place = status == STATUS_OK ? result : g;
    return status;
}

static Status rewrite_all(Module *module, GraphRewrite rewrite) {
    const Graph **places[2];
    Status status = STATUS_OK;
    for (uint32_t i = 0, count = running(module, places); i < count && status == STATUS_OK; i++)
        status = rewrite_graph(rewrite, places[i]);
    return status;
}

static Status blame(Run *run, Status status, const char *code, const char *pass, const char *what) {
    diag(&run->module->ctx->diags, SEVERITY_ERROR, (Place){run->module->path}, code,
         "pass '%s' %s; nothing is written", pass, what);
    run->pipeline->broke = true;
    return status;
}

// Verifies the graphs that are new since `before`.
static Status verify(Run *run, const Stage *before) {
    double start = clock_seconds();
    const Module *module = run->module;
    bool sound = (module->main == before->main || graph_verify(module->main)) &&
                 (module->forward == before->forward || graph_verify(module->forward)) &&
                 (module->backward == before->backward || graph_verify(module->backward)) &&
                 halves_verify(module);
    run->verify_seconds += clock_seconds() - start;
    return sound
               ? STATUS_OK
               : blame(run, STATUS_FINDING, "pass-failed", module->pass, "left a malformed graph");
}

static Status compare(const Stage *before, const Stage *after) {
    if (same_graphs(before, after))
        return STATUS_OK;
    if (!before->forward)
        return equiv_check(before->main, after->forward ? after->forward : after->main,
                           after->backward);
    Status status = equiv_check(before->forward, after->forward, NULL);
    return status == STATUS_OK ? equiv_check(before->backward, after->backward, NULL) : status;
}

// The first pass since the baseline whose result is not proved right.
static const char *culprit(const Run *run) {
    const Module *module = run->module;
    Diags *diags = &module->ctx->diags;
    for (uint32_t i = run->first_stage; i < module->stages.count; i++) {
        uint32_t reported = diags->list.count;
        Status status = compare(&run->baseline, &module->stages.items[i]);
        diags->list.count = reported;
        if (status != STATUS_OK)
            return module->stages.items[i].pass;
    }
    return module->pass;
}

static Status check(Run *run, const Stage *result) {
    Module *module = run->module;
    if (same_graphs(&run->baseline, result) || !option_flag(&module->ctx->options, "check", true))
        return STATUS_OK;
    double start = clock_seconds();
    Status status = compare(&run->baseline, result);
    run->check_seconds += clock_seconds() - start;
    module->checked = status == STATUS_OK;
    if (status == STATUS_OK)
        return status;
    const char *pass = culprit(run);
    if (text_is(pass, "input")) {
        diag(&module->ctx->diags, SEVERITY_ERROR, (Place){module->path}, "bad-mark",
             "the input's in-place marks are not proved right; --passes=reinplace decides them "
             "again");
        return status;
    }
    if (status == STATUS_UNDECIDED)
        return blame(run, status, "pass-unproved", pass,
                     "made a change that could not be proved right (--check=false accepts it)");
    return blame(run, STATUS_FINDING, "pass-failed", pass, "changed the graph's behaviour");
}

// A correction changes behaviour on purpose, so what came before it is checked first.
static Status correct(Run *run, const Pass *pass) {
    Module *module = run->module;
    Stage before = current(module);
    Status status = rewrite_all(module, pass->correct);
    Stage after = current(module);
    if (status != STATUS_OK || same_graphs(&before, &after))
        return status;
    status = verify(run, &before);
    status = status == STATUS_OK ? check(run, &before) : status;
    run->baseline = after;
    run->first_stage = module->stages.count;
    module->corrected = true;
    return status;
}

// Marks are about to be decided again, so what was said of the old ones no longer holds.
static void forget_marks(Module *module, const Graph *g) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        bool stale = r->verdict == VERDICT_IN_PLACE || r->verdict == VERDICT_COPY_KEPT ||
                     (r->verdict == VERDICT_REMOVED && r->op->code == OP_COPY_);
        if (!stale || (r->graph != g->kind && r->graph != module->main->kind) ||
            !text_is(r->pass, pass_reinplace.name))
            module->remarks.items[kept++] = *r;
    }
    module->remarks.count = kept;
}

static void push_options(Options *options, const Options *more) {
    for (uint32_t i = 0; more && i < more->settings.count; i++)
        VEC_PUSH(options->arena, options->settings, more->settings.items[i]);
}

// Gives back their marks to the graphs that the pass left alone, and has the others decided again.
static Status mark_again(Run *run, const Stage *marked, const Stage *bare) {
    Module *module = run->module;
    const char *pass = module->pass;
    const Graph **places[2];
    Status status = STATUS_OK;
    double start = clock_seconds() - run->verify_seconds;
    module->pass = pass_reinplace.name;
    push_options(&module->ctx->options, run->reinplace_options);
    for (uint32_t i = 0, count = running(module, places); i < count && status == STATUS_OK; i++) {
        const Graph *g = *places[i];
        if (g == bare->main || g == bare->forward || g == bare->backward) {
            *places[i] = g == bare->main ? marked->main : i ? marked->backward : marked->forward;
        } else if (module->reinplaced) {
            Stage before = current(module);
            forget_marks(module, g);
            status = rewrite_graph(pass_reinplace.rewrite, places[i]);
            status = status == STATUS_OK ? verify(run, &before) : status;
        }
    }
    module->pass = pass;
    run->marking_seconds += clock_seconds() - run->verify_seconds - start;
    return status;
}

static Status apply(Run *run, const PipelineStep *step) {
    Module *module = run->module;
    const Pass *pass = step->pass;
    Stage marked = current(module), bare = unmarked(module);
    restore(module, &bare);
    if (pass == &pass_reinplace) {
        module->reinplaced = true;
        run->reinplace_options = &step->options;
        forget_marks(module, module->forward ? module->forward : module->main);
        forget_marks(module, module->backward ? module->backward : module->main);
    }
    Status status = pass->correct ? correct(run, pass) : STATUS_OK;
    Stage corrected = current(module);
    if (status == STATUS_OK && pass->rewrite)
        status = rewrite_all(module, pass->rewrite);
    if (status == STATUS_OK && pass->run) {
        Arena *scratch = arena_new(module->ctx->arena);
        status = pass->run(module, scratch);
        arena_free(scratch);
    }
    status = status == STATUS_OK ? verify(run, &corrected) : status;
    return status == STATUS_OK && pass != &pass_reinplace ? mark_again(run, &marked, &bare)
                                                          : status;
}

// A clock that stands still while the manager works for itself.
static double own_clock(const Run *run) {
    return clock_seconds() - run->verify_seconds - run->check_seconds - run->marking_seconds;
}

// `partition` works on the functional graph and has each half marked, so marks on the joint would
// be thrown away at once. They are worked out only to be shown, and leave no trace.
static Status postpone_marks(Run *run, const PipelineStep *step, Stage *shown) {
    Module *module = run->module;
    module->reinplaced = true;
    run->reinplace_options = &step->options;
    if (!trace_shows_graphs(run->pipeline))
        return STATUS_OK;
    Module unseen = *module;
    shown->main = without_marks(module->main);
    module->rewrite_limit = -1;
    Status status = rewrite_graph(pass_reinplace.rewrite, &shown->main);
    module->remarks.count = unseen.remarks.count;
    module->rewrites = unseen.rewrites;
    module->rewrite_limit = unseen.rewrite_limit;
    return status;
}

// Tells `partition` whether its halves will get marks, and with which options.
static void foresee_marks(Run *run, const PipelineStep *step) {
    const Options *options = run->reinplace_options;
    for (const PipelineStep *later = step; later <= &VEC_LAST(run->pipeline->steps); later++)
        options = later->pass == &pass_reinplace ? &later->options : options;
    run->module->will_reinplace = run->module->reinplaced || options;
    if (step->pass == &pass_partition)
        push_options(&run->module->ctx->options, options);
}

// The time counts as the pass's own. `stage` is the one that the step made.
static void describe(Run *run, const PipelineStep *step, Stage *stage) {
    Options *options = &run->module->ctx->options;
    uint32_t global_options = options->settings.count;
    double start = clock_seconds();
    Arena *scratch = arena_new(run->module->ctx->arena);
    push_options(options, &step->options);
    step->pass->describe(run->module, scratch);
    options->settings.count = global_options;
    arena_free(scratch);
    stage->seconds += clock_seconds() - start;
}

static Status run_step(Run *run, const PipelineStep *step, const Pass *next) {
    Module *module = run->module;
    Options *options = &module->ctx->options;
    uint32_t global_options = options->settings.count;
    double start = own_clock(run);
    Stage before = current(module);
    module->pass = step->pass->name;
    module->running = step->pass;
    foresee_marks(run, step);
    push_options(options, &step->options);
    Stage shown = current(module);
    bool postponed = step->pass == &pass_reinplace && next == &pass_partition && !module->forward;
    Status status = postponed ? postpone_marks(run, step, &shown) : apply(run, step);
    options->settings.count = global_options;
    if (status != STATUS_OK)
        return status;
    Stage stage = current(module);
    stage.seconds = own_clock(run) - start;
    VEC_PUSH(module->ctx->arena, module->stages, stage);
    trace_stage(run->pipeline, &before, postponed ? &shown : &stage);
    return STATUS_OK;
}

Status pipeline_run(Pipeline *pipeline, Module *module) {
    if (!module->stages.count) {
        module->pass = "input";
        VEC_PUSH(module->ctx->arena, module->stages, current(module));
    }
    Stage input = current(module);
    bool was_reinplaced = module->reinplaced;
    // Marks in the input are not trusted either: the graph means what it says without them.
    Run run = {pipeline, module, unmarked(module), module->stages.count - 1};
    module->rewrite_limit = option_int(&module->ctx->options, "bisect-limit", -1);
    Status status = trace_check_options(pipeline);
    const PipelineStep *steps = pipeline->steps.items;
    uint32_t first_stage = module->stages.count;
    for (uint32_t i = 0, count = pipeline->steps.count; i < count && status == STATUS_OK; i++)
        status = run_step(&run, &steps[i], i + 1 < count ? steps[i + 1].pass : NULL);
    for (uint32_t i = 0; first_stage + i < module->stages.count; i++) {
        Stage *stage = &module->stages.items[first_stage + i];
        if (status == STATUS_OK && steps[i].pass->describe)
            describe(&run, &steps[i], stage);
        trace_time(pipeline, stage->pass, stage->seconds);
    }
    Stage result = current(module);
    status = status == STATUS_OK ? check(&run, &result) : status;
    if (module->reinplaced)
        trace_time(pipeline, "reinplace, after other passes", run.marking_seconds);
    trace_time(pipeline, "verify", run.verify_seconds);
    trace_time(pipeline, "check", run.check_seconds);
    if (module->rewrite_limit >= 0)
        diag(&module->ctx->diags, SEVERITY_NOTE, (Place){module->path}, "bisect",
             "the passes offered %s rewrites", format_count(module->rewrites).text);
    if (status != STATUS_OK) {
        restore(module, &input);
        module->reinplaced = was_reinplaced;
        module->checked = false;
    }
    return status;
}
