// Plans one workspace for both halves. A buffer is alive from the first step that uses it to the
// last, so a saved value spans the two halves, and the backward reuses its memory afterwards.
#include "support/arith.h"
#include "support/units.h"
#include "write/cuda/program.h"

void report_workspace(StubProgram *p) {
    Context *ctx = p->ctx;
    int64_t steps[STEP_ASSERT + 1] = {0};
    for (uint32_t h = 0; h < p->n_halves; h++) {
        const StubGraph *half = &p->halves[h];
        for (uint32_t i = 0; i < half->steps.count; i++)
            steps[half->steps.items[i].kind]++;
        for (uint32_t i = 0; i < half->fields.count; i++)
            steps[STEP_COPY] += half->fields.items[i].copied;
    }
    Value figures = EMPTY_DICT, ops = EMPTY_LIST;
    for (uint32_t i = 0; i < p->callbacks.count; i++)
        value_push(ctx, &ops, string_value(ctx, p->callbacks.items[i].op));
    dict_put(ctx, &figures, "workspace_bytes", INT_VALUE(p->placement.size));
    dict_put(ctx, &figures, "workspace_lower_bound_bytes", INT_VALUE(p->placement.lower_bound));
    dict_put(ctx, &figures, "buffers", INT_VALUE(p->blocks.count));
    dict_put(ctx, &figures, "launches", INT_VALUE(steps[STEP_LAUNCH]));
    dict_put(ctx, &figures, "copies", INT_VALUE(steps[STEP_COPY]));
    dict_put(ctx, &figures, "fills", INT_VALUE(steps[STEP_FILL]));
    dict_put(ctx, &figures, "library_calls", INT_VALUE(steps[STEP_LIBRARY]));
    dict_put(ctx, &figures, "callbacks", INT_VALUE(steps[STEP_CALLBACK]));
    dict_put(ctx, &figures, "callback_ops", ops);
    dict_put(ctx, &p->module->figures, "cuda", figures);
    buf_printf(&p->module->summary,
               "cuda: workspace %s%s (lower bound %s); launches %s, copies %s, fills %s, "
               "callbacks %s\n",
               format_bytes(p->placement.size).text, p->dynamic ? " at the size hints" : "",
               format_bytes(p->placement.lower_bound).text, format_count(steps[STEP_LAUNCH]).text,
               format_count(steps[STEP_COPY]).text, format_count(steps[STEP_FILL]).text,
               format_count(steps[STEP_CALLBACK]).text);
    if (p->module->fused)
        buf_printf(
            &p->module->summary,
            "cuda: library calls %s; the fused graphs are not checked against the original\n",
            format_count(steps[STEP_LIBRARY]).text);
}

// Nothing else is allocated during a fused step, so --max-peak is checked to the byte.
void check_limit(StubProgram *p) {
    int64_t limit = option_int(&p->ctx->options, "max-peak", INT64_MAX), outputs = 0;
    for (const StubGraph *half = p->halves; half < p->halves + p->n_halves; half++) {
        for (uint32_t i = 0; i < half->fields.count; i++) {
            const Field *field = &half->fields.items[i];
            if (field->kind == FIELD_OUTPUT)
                outputs = sat_add(outputs,
                                  dim_hint(p->ctx, tensor_bytes(p, &half->tensors[field->node])));
        }
    }
    int64_t needed = sat_add(p->placement.size, outputs);
    if (needed <= limit)
        return;
    p->errors++;
    diag(&p->ctx->diags, SEVERITY_ERROR, (Place){p->module->path}, "cuda-over-limit",
         "the workspace and the outputs take %s, which is %s over --max-peak; partition for a "
         "lower limit and fuse again%s",
         format_bytes(needed).text, format_bytes(needed - limit).text,
         p->workspace_outputs ? "" : ", or give --cuda-workspace-outputs");
}

void plan_workspace(StubProgram *p) {
    const StubGraph *last = &p->halves[p->n_halves - 1];
    for (uint32_t i = 0; p->retain_saved && i < p->saved.count; i++)
        use_buffer(p, p->halves[0].tensors[p->saved.items[i].node].buffer,
                   last->start + last->graph->count);
    for (uint32_t i = 0; i < p->buffers.count; i++)
        if (p->buffers.items[i].is_output)
            use_buffer(p, i, last->start + last->graph->count);
    for (uint32_t i = 0; i < p->buffers.count; i++) {
        DeviceBuffer *buffer = &p->buffers.items[i];
        if (buffer->owner != OWNER_WORKSPACE || buffer->first == NO_INDEX)
            continue;
        bool symbolic = dim_is_symbolic(buffer->bytes);
        int64_t bytes = max_i64(dim_hint(p->ctx, buffer->bytes), symbolic);
        bytes = sat_add(bytes, WORKSPACE_ALIGNMENT - 1) / WORKSPACE_ALIGNMENT * WORKSPACE_ALIGNMENT;
        if (!bytes)
            continue;
        p->dynamic |= symbolic;
        buffer->index = p->blocks.count;
        VEC_PUSH(p->arena, p->blocks, (Block){bytes, buffer->first, buffer->last});
        VEC_PUSH(p->arena, p->block_buffers, i);
    }
    p->placement = place_blocks(p->arena, p->blocks.items, p->blocks.count);
    if (p->placement.size > INT64_MAX / 2) {
        unsupported(p, last->graph, last->graph->count - 1,
                    "the workspace would exceed 2^62 bytes");
        return;
    }
    if (p->dynamic) {
        // From here on, a buffer's index is its position in the stacking.
        p->stacking =
            stack_blocks(p->arena, p->blocks.items, p->blocks.count, p->placement.offsets);
        for (uint32_t i = 0; i < p->blocks.count; i++)
            p->buffers.items[p->block_buffers.items[p->stacking.order[i]]].index = i;
    }
}
