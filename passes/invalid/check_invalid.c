// check-invalid: reports each output of a joint graph that its half cannot compute, with its cause.
//
//     y = sin(x);  z = add(y, tangent);  return z, z     forward output 0 depends on tangent
//
// It changes nothing but what --writes states, and has nothing to say of other kinds of graph.
#include "passes/invalid/findings.h"
#include "passes/narrow_writes/narrow.h"

static Status check_invalid(Module *module, Arena *scratch) {
    const Graph *g = module->main;
    if (!dict_get(&module->figures, "invalid_outputs"))
        dict_put(module->ctx, &module->figures, "invalid_outputs", EMPTY_LIST);
    if (g->kind != GRAPH_JOINT) {
        buf_puts(&module->summary, "no invalid outputs: only a joint graph can have any\n");
        return STATUS_OK;
    }
    Findings findings = may_be_invalid(scratch, g) ? find_invalid(scratch, g) : (Findings){0};
    bool *remarked = NEW(scratch, bool, g->count);
    for (uint32_t i = 0; i < findings.list.count; i++)
        report_invalid(&findings, &findings.list.items[i], remarked);
    if (findings.list.count)
        return STATUS_FINDING;
    report_doubtful_count(scratch, g);
    buf_puts(&module->summary, "no invalid outputs\n");
    return STATUS_OK;
}

const Pass pass_check_invalid = {
    .name = "check-invalid",
    .summary = "explain each output that its half of a joint graph cannot compute",
    .options = narrow_options,
    .correct = narrow_stated_writes,
    .run = check_invalid,
};
