// Splits a joint graph into a forward and a backward, choosing by a minimum cut which values to
// save and which to recompute.
//
//     h = mm(x, w)                     forward:  h = mm(x, w);  y = sin(mul(h, 2))
//     a = mul(h, 2)                              return y, h
//     y = sin(a)                 =>    backward: a = mul(h, 2)
//     g = mul(tangent, cos(a))                   g = mul(tangent, cos(a))
//
// By default it recomputes only what fuses, just before its first use. It never draws a random
// number again, repeats an effect, or recomputes from memory that has been overwritten. It leaves
// alone graphs that are not joint. A higher-order op is saved or recomputed as a whole.
#include "passes/cse.h"
#include "passes/invalid/invalid.h"
#include "passes/partition/account.h"
#include "passes/partition/limits/limits.h"
#include "passes/partition/offload.h"
#include "passes/partition/prepare.h"
#include "passes/partition/rules.h"
#include "support/units.h"

static const OptionSpec options[] = {
    {"save", OPTION_TEXT, "WHAT", "do not recompute these: NODE, op:NAME or module:PATH, ..."},
    {"recompute", OPTION_TEXT, "WHAT", "do not save these: NODE, op:NAME or module:PATH, ..."},
    {"lift-rule", OPTION_CHOICE, "unfused|materialized|reductions|far-users|long-chains",
     "recompute even what this rule keeps for speed; may be repeated"},
    {"regather", OPTION_FLAG, NULL,
     "repeat all-gathers in the backward rather than save their results"},
    {"keep-repeats", OPTION_FLAG, NULL, "do not merge repeated code before partitioning"},
    LIMIT_OPTIONS,
    OFFLOAD_OPTIONS,
    {0},
};

static Status correct(const Graph *g, Arena *scratch, const Graph **result) {
    Status status = invalid_repair_for_partition(g, scratch, result);
    if (status == STATUS_OK && g->kind == GRAPH_JOINT)
        *result = graph_without_forward_waits(scratch, *result);
    return status;
}

static Status prepare(const Graph *g, Arena *scratch, const Graph **result) {
    if (g->kind == GRAPH_JOINT)
        *result = graph_with_snapshots(
            scratch, graph_simplify(scratch, graph_without_returned_operands(scratch, g)));
    return STATUS_OK;
}

// Doing nothing is fine, unless the user has asked for something of the result.
static Status nothing_to_split(const Module *module) {
    Context *ctx = module->ctx;
    bool asked = limits_given(&ctx->options) || option_given(&ctx->options, "save") ||
                 option_given(&ctx->options, "recompute");
    Severity severity = asked ? SEVERITY_ERROR : SEVERITY_WARNING;
    Place place = {.file = module->path};
    GraphKind kind = module->main->kind;
    if (module->forward)
        diag(&ctx->diags, severity, place, "already-partitioned",
             "the graph has been partitioned already; start from the joint graph to partition it "
             "differently");
    else if (kind == GRAPH_PLAIN)
        diag(&ctx->diags, severity, place, "not-a-joint-graph",
             "there is nothing to partition: the graph has no backward; if its last outputs are "
             "gradients, give --num-fwd-outputs");
    else
        diag(&ctx->diags, severity, place, "not-a-joint-graph",
             "there is nothing to partition: this is the %s half of a graph; `graphopt list` shows "
             "whether the file also holds the joint graph",
             graph_kind_name(kind));
    return asked ? STATUS_BAD_INPUT : STATUS_OK;
}

static void warn_of_missing_shapes(const Problem *p) {
    NodeId first = 0;
    while (!p->of[first].unsized || !p->of[first].wanted || p->of[first].side == SIDE_BACKWARD)
        first++;
    node_diag(p->joint, first, SEVERITY_WARNING, "missing-shapes",
              "%s of the tensors that could be saved, starting with %s, %s no dtype and sizes: the "
              "halves are valid, but the choice is a guess and the byte counts leave them out",
              format_count(p->n_unsized).text, p->joint->nodes[first].name,
              p->n_unsized == 1 ? "has" : "have");
    node_diag(p->joint, first, SEVERITY_NOTE, NULL,
              "dump the graph with print_readable(), or use `python -m graphopt.capture`");
}

static Status run(Module *module, Arena *scratch) {
    if (module->forward || module->main->kind != GRAPH_JOINT)
        return nothing_to_split(module);
    Context *ctx = module->ctx;
    Problem problem;
    Status status = problem_build(scratch, module->main, &problem);
    if (status != STATUS_OK)
        return status;
    Value figures = EMPTY_DICT;
    if (problem.n_unsized) {
        warn_of_missing_shapes(&problem);
        dict_put(ctx, &figures, "unsized_tensors", INT_VALUE(problem.n_unsized));
    }

    Plan plan = plan_default(scratch, &problem);
    status = limits_plan(scratch, &problem, &plan, &figures);
    CostModel costs = {0};
    if (status == STATUS_OK)
        status = cost_model_read(ctx, scratch, &costs);
    if (status == STATUS_OK) {
        Graph *forward, *backward;
        plan_build(scratch, &problem, &plan, &forward, &backward);
        module->main = problem.joint;
        remark_on_plan(scratch, &problem, &plan);
        offload_halves(&problem, &plan, &costs, &forward, &backward, true);
        module->forward = forward;
        module->backward = backward;
    }
    dict_put(ctx, &module->figures, "partition", figures);
    return status;
}

// Later passes change the halves, and writes in place lower their peak.
static void describe(Module *module, Arena *scratch) {
    const Value *own = dict_get(&module->figures, "partition");
    if (!module->forward || !own || dict_get(own, "saved_bytes"))
        return;
    Value figures = *own;
    Account account = account_halves(scratch, module->forward, module->backward);
    account_figures(&account, &figures);
    account_summary(&module->summary, &account);
    dict_put(module->ctx, &module->figures, "partition", figures);
}

const Pass pass_partition = {
    .name = "partition",
    .summary = "split a joint graph into a forward and a backward, at a minimum cut",
    .options = options,
    .correct = correct,
    .rewrite = prepare,
    .run = run,
    .describe = describe,
};
