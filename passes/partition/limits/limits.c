#include "passes/partition/limits/limits.h"

bool limits_given(const Options *options) {
    return option_given(options, "memory-budget") || option_given(options, "max-saved") ||
           option_given(options, "max-peak") || option_flag(options, "frontier", false);
}

Status limits_plan(Arena *arena, const Problem *problem, Plan *plan, Value *figures) {
    (void)arena, (void)plan, (void)figures;
    return diag_bad_input(&problem->joint->ctx->diags, NOWHERE, "bad-option",
                          "memory limits are not supported yet");
}
