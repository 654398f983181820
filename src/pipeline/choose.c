#include "pipeline/choose.h"

#include "support/units.h"

Status input_number(const Input *input, const char *number, uint32_t *index) {
    int64_t value;
    uint32_t count = input->graphs.count;
    if (!parse_int(number, strlen(number), &value) || value < 1 || value > count)
        return diag_bad_input(&input->ctx->diags, (Place){input->path}, "no-such-graph",
                              "there is no graph '%s': the file holds %u, counted from 1; "
                              "`graphopt list` shows them",
                              number, count);
    *index = (uint32_t)(value - 1);
    return STATUS_OK;
}
