#include "passes/pass.h"

const Pass *const pass_table[] = {
#define PASS(name) &pass_##name,
#include "passes/table.def"
#undef PASS
    NULL,
};
