#include "passes/pass.h"

const Pass *const pass_table[] = {
    &pass_dce,
    &pass_cse,
    &pass_remove_clones,
    &pass_reinplace,
    &pass_narrow_writes,
    &pass_check_invalid,
    &pass_repair_invalid,
    &pass_partition,
    NULL,
};
