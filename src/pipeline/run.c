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
    Stage input, unmarked;         // the graphs as given, and without their in-place marks
    Stage baseline;                // what the result must behave like
    uint32_t first_stage;          // the first that could differ from the baseline
    const PipelineStep *reinplace; // the step that asks for marks, or NULL
    double verify_seconds, check_seconds, marking_seconds;
} Run;

static Stage current(const Module *module) {
    return (Stage){module->pass, module->main, module->forward, module->backward};
}

static bool same_graphs(const Stage *a, const Stage *b) {
    return a->main == b->main && a->forward == b->forward && a->backward == b->backward;
}

static void restore(Module *module, const Stage *stage) {
    Stage now = current(module);
    module->main = stage->main;
    module->forward = stage->forward;
    module->backward = stage->backward;
    if (!same_graphs(&now, stage))
        module_find_subgraphs(module);
}

static Status blame(Run *run, Status status, const char *code, const char *name, const char *what) {
    diag(&run->module->ctx->diags, SEVERITY_ERROR, (Place){run->module->path}, code,
         "pass '%s' %s; nothing is written", name, what);
    run->pipeline->culprit = pipeline_find_pass(run->pipeline, name);
    return status;
}

// Verifies the graphs that are new since `before`.
static Status verify(Run *run, const Stage *before) {
    double start = clock_seconds();
    const Module *module = run->module;
    Stage now = current(module);
    bool sound = module->subgraphs.count && !same_graphs(before, &now)
                     ? module_verify(module)
                     : (now.main == before->main || graph_verify(now.main)) &&
                           (now.forward == before->forward || graph_verify(now.forward)) &&
                           (now.backward == before->backward || graph_verify(now.backward)) &&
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
static const char *first_unproved(const Run *run) {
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
    const char *pass = first_unproved(run);
    if (text_is(pass, "input")) {
        diag(&module->ctx->diags, SEVERITY_ERROR, (Place){module->path}, "bad-mark",
             "the input's in-place marks are not proved right; --passes=reinplace decides them "
             "again");
        return status;
    }
    if (status == STATUS_UNDECIDED)
        blame(run, status, "pass-unproved", pass,
              "made a change that could not be proved right (--check=false accepts it)");
    else
        status = blame(run, STATUS_FINDING, "pass-failed", pass, "changed the graph's behaviour");
    if (run->pipeline->culprit->external)
        diag(&module->ctx->diags, SEVERITY_NOTE, (Place){module->path}, NULL,
             "the check knows no algebra; a pass that uses it declares GRAPHOPT_PASS_TRUSTED");
    return status;
}

// The check cannot follow a change that is not `provable`. So what came before that change is
// checked first, and what comes later is compared with its result.
static Status rewrite(Run *run, GraphRewrite function, bool provable) {
    Module *module = run->module;
    Stage before = current(module);
    Status status = function ? module_rewrite(module, WALK_RUNNING, function) : STATUS_OK;
    Stage after = current(module);
    if (status != STATUS_OK || same_graphs(&before, &after))
        return status;
    status = verify(run, &before);
    if (status != STATUS_OK || provable)
        return status;
    status = check(run, &before);
    run->baseline = after;
    run->first_stage = module->stages.count;
    module->corrected = true;
    return status;
}

static void push_options(Options *options, const PipelineStep *step) {
    for (uint32_t i = 0; step && i < step->options.settings.count; i++)
        VEC_PUSH(options->arena, options->settings, step->options.settings.items[i]);
}

static Status apply(Run *run, const PipelineStep *step) {
    Module *module = run->module;
    const Pass *pass = step->pass;
    Options *options = &module->ctx->options;
    uint32_t global_options = options->settings.count;
    if (pass->run) // it may try out the marks that its result will get
        push_options(options, run->reinplace);
    push_options(options, step);
    Status status = rewrite(run, pass->correct, false);
    Stage before = current(module);
    if (status == STATUS_OK)
        status = rewrite(run, pass->rewrite, !pass->uses_algebra);
    Stage after = current(module);
    if (status == STATUS_OK && pass->uses_algebra && !same_graphs(&before, &after))
        buf_printf(&module->summary, "not checked: the changes of %s, which uses algebra\n",
                   pass->name);
    if (status == STATUS_OK && pass->run) {
        Arena *scratch = arena_new(module->ctx->arena);
        status = pass->run(module, scratch);
        arena_free(scratch);
        module_find_subgraphs(module);
        status = status == STATUS_OK ? verify(run, &after) : status;
    }
    options->settings.count = global_options;
    return status;
}

static Status remove_marks(const Graph *g, Arena *scratch, const Graph **result) {
    (void)scratch;
    *result = graph_has_marks(g) ? graph_filter(g, NULL) : g;
    return STATUS_OK;
}

// What an earlier run said of its marks no longer holds.
static void forget_marks(Module *module) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < module->remarks.count; i++) {
        const Remark *r = &module->remarks.items[i];
        bool stale = r->verdict == VERDICT_IN_PLACE || r->verdict == VERDICT_COPY_KEPT ||
                     (r->verdict == VERDICT_REMOVED && r->op->code == OP_COPY_);
        if (!stale || !text_is(r->pass, pass_reinplace.name))
            module->remarks.items[kept++] = *r;
    }
    module->remarks.count = kept;
}

// A clock that stands still while the manager verifies and checks.
static double pass_clock(const Run *run) {
    return clock_seconds() - run->verify_seconds - run->check_seconds;
}

static Status run_step(Run *run, const PipelineStep *step, Stage *stage) {
    Module *module = run->module;
    double start = pass_clock(run);
    module->pass = step->pass->name;
    module->running = step->pass;
    Stage before = current(module);
    Status status = apply(run, step);
    *stage = current(module);
    stage->seconds = pass_clock(run) - start;
    if (status == STATUS_OK)
        trace_stage(run->pipeline, &before, stage);
    return status;
}

// Any pass can make a mark wrong, so marks are decided here, after the last one, and count as part
// of its result. The input's marks stay if no pass changed anything.
static Status decide_marks(Run *run, Stage *last) {
    Module *module = run->module;
    Stage marked = current(module);
    Status status = STATUS_OK;
    if (!run->reinplace && same_graphs(&marked, &run->unmarked)) {
        restore(module, &run->input);
    } else if (module->reinplaced) {
        forget_marks(module);
        const PipelineStep *step = run->reinplace;
        status = run_step(run, step ? step : &(PipelineStep){&pass_reinplace}, &marked);
        run->marking_seconds = marked.seconds;
    }
    *last = (Stage){last->pass, module->main, module->forward, module->backward, last->seconds};
    return status;
}

// The time counts as the pass's own. `stage` is the one that the step made.
static void describe(Run *run, const PipelineStep *step, Stage *stage) {
    Options *options = &run->module->ctx->options;
    uint32_t global_options = options->settings.count;
    double start = clock_seconds();
    Arena *scratch = arena_new(run->module->ctx->arena);
    push_options(options, step);
    step->pass->describe(run->module, scratch);
    options->settings.count = global_options;
    arena_free(scratch);
    stage->seconds += clock_seconds() - start;
}

static Status run_steps(Run *run) {
    Module *module = run->module;
    const PipelineStep *steps = run->pipeline->steps.items;
    uint32_t count = run->pipeline->steps.count, first = module->stages.count;
    for (uint32_t i = 0; i < count; i++)
        run->reinplace = steps[i].pass == &pass_reinplace ? &steps[i] : run->reinplace;
    module->reinplaced |= run->reinplace != NULL;
    Status status = STATUS_OK;
    for (uint32_t i = 0; i < count && status == STATUS_OK; i++) {
        Stage stage = current(module);
        stage.pass = steps[i].pass->name;
        if (steps[i].pass != &pass_reinplace)
            status = run_step(run, &steps[i], &stage);
        if (status == STATUS_OK && i + 1 == count)
            status = decide_marks(run, &stage);
        if (status == STATUS_OK)
            VEC_PUSH(module->ctx->arena, module->stages, stage);
    }
    for (uint32_t i = 0; first + i < module->stages.count; i++) {
        Stage *stage = &module->stages.items[first + i];
        if (status == STATUS_OK && steps[i].pass->describe)
            describe(run, &steps[i], stage);
        stage->seconds += &steps[i] == run->reinplace ? run->marking_seconds : 0;
        trace_time(run->pipeline, stage->pass, stage->seconds);
    }
    if (module->reinplaced && !run->reinplace)
        trace_time(run->pipeline, pass_reinplace.name, run->marking_seconds);
    return status;
}

Status pipeline_run(Pipeline *pipeline, Module *module) {
    Context *ctx = module->ctx;
    if (module->fused && pipeline->steps.count)
        return diag_bad_input(
            &ctx->diags, (Place){module->path}, "fused",
            "this graph is fused; run the passes before `python -m graphopt.aot --fuse`");
    if (!module->stages.count) {
        module->pass = "input";
        VEC_PUSH(ctx->arena, module->stages, current(module));
    }
    bool was_reinplaced = module->reinplaced;
    Run run = {pipeline, module, current(module), .first_stage = module->stages.count - 1};
    // Marks in the input are not trusted: the graph means what it says without them.
    module_rewrite(module, WALK_EVERYTHING, remove_marks);
    run.baseline = run.unmarked = current(module);
    if (!pipeline->steps.count)
        restore(module, &run.input);
    module->rewrite_limit = option_int(&ctx->options, "bisect-limit", -1);
    Status status = trace_check_options(pipeline);
    status = status == STATUS_OK ? run_steps(&run) : status;
    Stage result = current(module);
    status = status == STATUS_OK ? check(&run, &result) : status;
    trace_time(pipeline, "verify", run.verify_seconds);
    trace_time(pipeline, "check", run.check_seconds);
    if (module->rewrite_limit >= 0)
        diag(&ctx->diags, SEVERITY_NOTE, (Place){module->path}, "bisect",
             "the passes offered %s rewrites", format_count(module->rewrites).text);
    if (status != STATUS_OK) {
        restore(module, &run.input);
        module->reinplaced = was_reinplaced;
        module->checked = false;
    }
    return status;
}
