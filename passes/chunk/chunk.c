// Runs the wide part of a graph a few rows at a time, so that no tensor of the logits' size exists.
//
//     logits = mm(x, w)                   losses, dx1, dw1 = chunked(body, [x, w, labels, 1])
//     losses = f(logits, labels)    =>    dx = mul(dx1, tangent)
//     d = df(logits, labels, tangent)     dw = mul(dw1, tangent)
//     dx, dw = mm(d, w.T), mm(x.T, d)
//
// That form needs gradients that are linear in one scalar tangent. Otherwise the backward gets a
// loop of its own, which makes the wide tensors again.
//
// Naming this pass lets a later `partition` choose regions and chunk sizes under a limit. By itself
// it changes a graph only under --chunk-rows. It leaves alone what is random, mixes rows or is
// returned, and subgraphs.
#include "passes/chunk/region.h"
#include "passes/pass.h"
#include "support/units.h"

static const OptionSpec options[] = {
    {"chunk-rows", OPTION_INT, "N", "chunk every region that allows it, N rows at a time"},
    {"chunks", OPTION_TEXT, "ROWS",
     "a frontier plan's \"chunks\": if that form fits the limit, search no other"},
    {0},
};

static Status run(Module *module, Arena *scratch) {
    Context *ctx = module->ctx;
    if (module->forward)
        return diag_bad_input(&ctx->diags, (Place){module->path}, "already-partitioned",
                              "chunk works on the joint graph: name it before partition");
    int64_t rows = option_int(&ctx->options, "chunk-rows", 0);
    module->may_chunk = !option_given(&ctx->options, "chunk-rows");
    if (!rows)
        return STATUS_OK;
    Regions regions = regions_find(scratch, module->main);
    int64_t *chunk_rows = NEW(scratch, int64_t, regions.list.count);
    bool any = false;
    for (uint32_t i = 0; i < regions.list.count; i++) {
        const Region *region = &regions.list.items[i];
        if (!region->refusal && rewrite_allowed(module->main, region->matmul, "chunk"))
            any = (chunk_rows[i] = rows);
    }
    if (any)
        module->main = regions_chunk(scratch, &regions, chunk_rows);
    return STATUS_OK;
}

static Value describe_loop(const Graph *g, NodeId id, const Chunked *loop) {
    Context *ctx = g->ctx;
    const Node *node = &g->nodes[id];
    int64_t rows = dim_hint(ctx, sizes_product(g, node, loop->rows));
    const char *reason =
        arena_printf(ctx->arena, "%s runs it on %s of %s rows at a time", node->name,
                     format_count(loop->chunk_rows).text, format_count(rows).text);
    for (NodeId n = loop->body->n_inputs; n < loop->body->count; n++)
        if (loop->body->nodes[n].op->cost != COST_NONE) {
            remark(loop->body, n, VERDICT_CHUNKED, 0, NO_NODE, reason);
            VEC_LAST(g->module->remarks).other = node->name;
        }
    Value figures = EMPTY_DICT;
    dict_put(ctx, &figures, "node", string_value(ctx, node->name));
    dict_put(ctx, &figures, "matmul", string_value(ctx, node->detail->origin));
    dict_put(ctx, &figures, "rows", INT_VALUE(rows));
    dict_put(ctx, &figures, "chunk_rows", INT_VALUE(loop->chunk_rows));
    return figures;
}

// The regions that are still to be found are those that were left alone.
static void describe(Module *module, Arena *scratch) {
    Context *ctx = module->ctx;
    const Graph *g = module->main;
    module->pass = pass_chunk.name;
    Value loops = EMPTY_LIST, refused = EMPTY_LIST, figures = EMPTY_DICT;
    Chunked loop;
    for (NodeId n = 0; n < g->count; n++)
        if (chunked_decode(g, n, &loop))
            value_push(ctx, &loops, describe_loop(g, n, &loop));
    if (loops.count)
        buf_printf(&module->summary, "chunk: %u loop%s, equivalent up to rounding\n", loops.count,
                   loops.count == 1 ? "" : "s");
    Regions regions = regions_find(scratch, g);
    for (const Region *r = regions.list.items; r && r < regions.list.items + regions.list.count;
         r++) {
        const Node *matmul = &g->nodes[r->matmul];
        const char *reason = r->refusal ? region_refusal(ctx->arena, g, r)
                                        : "it could be, but no limit calls for it";
        remark(g, r->matmul, VERDICT_NOT_CHUNKED, type_bytes_hint(ctx, matmul->type),
               r->refusal ? r->obstacle : NO_NODE, reason);
        if (!r->refusal)
            continue;
        if (r == regions.list.items && !loops.count)
            buf_printf(&module->summary, "chunk: %s cannot be chunked: %s\n", matmul->name, reason);
        Value entry = EMPTY_DICT;
        dict_put(ctx, &entry, "matmul", string_value(ctx, matmul->name));
        dict_put(ctx, &entry, "reason", string_value(ctx, reason));
        value_push(ctx, &refused, entry);
    }
    dict_put(ctx, &figures, "loops", loops);
    dict_put(ctx, &figures, "refused", refused);
    dict_put(ctx, &module->figures, "chunk", figures);
}

const Pass pass_chunk = {
    .name = "chunk",
    .summary = "let a limit run logits and other wide tensors a few rows at a time",
    .options = options,
    .run = run,
    .describe = describe,
};
