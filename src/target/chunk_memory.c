// What a `chunked` node holds besides its results: one chunk's tensors, and the running sums.
#include "analysis/live.h"
#include "ir/chunked.h"
#include "ir/rewrite.h"
#include "support/arith.h"
#include "target/memory.h"

#include <math.h>

static bool sums_a_product(const Chunked *loop, uint32_t output) {
    NodeId id = graph_output_node(loop->body, output);
    return id != NO_NODE && loop->joins[output].kind == VALUE_STRING &&
           op_is(loop->body->nodes[id].op, "aten.mm");
}

// A body is mostly one fused kernel, which seldom overwrites what it reads. So every product is
// taken to stay, and on the CPU so is a costly expression with several users, which is stored
// there.
static Value kept_by_inductor(Arena *arena, const Graph *body) {
    Users users = graph_users(arena, body);
    bool *costly = NEW(arena, bool, body->count);
    Value kept = EMPTY_LIST;
    for (NodeId n = body->n_inputs; n + 1 < body->count; n++) {
        const Node *node = &body->nodes[n];
        costly[n] = text_is(node->type->device, "cpu") &&
                    (op_is(node->op, "aten.exp") || text_starts(node->op->name, "aten.log.") ||
                     op_is(node->op, "aten.sigmoid") || op_is(node->op, "aten.tanh"));
        for (uint32_t slot = 0; op_has(node->op, OP_POINTWISE) && slot < node->n_inputs; slot++)
            costly[n] |= costly[node->inputs[slot]];
        bool stored = costly[n] && users.start[n + 1] - users.start[n] > 1;
        costly[n] &= !stored;
        bool is_read =
            users.start[n + 1] > users.start[n] && users.list[users.start[n]] + 1 < body->count;
        if (stored || (node->op->cost != COST_NONE && is_read))
            value_push(body->ctx, &kept, NODE_VALUE(n));
    }
    return kept;
}

// The body's peak at full size. A product that is summed over the rows gives way to its operands,
// which the loop multiplies once the body has returned.
static int64_t body_peak(Arena *arena, const Chunked *loop, MemoryModel model) {
    const Graph *body = loop->body;
    Rewriter r = rewrite_begin(arena, body);
    for (NodeId n = 0; n + 1 < body->count; n++)
        rewrite_copy(&r, n);
    Value outputs = model == MEMORY_INDUCTOR ? kept_by_inductor(arena, body) : EMPTY_LIST;
    for (uint32_t i = 0; i < graph_n_outputs(body); i++) {
        NodeId id = graph_output_node(body, i);
        for (uint32_t slot = 0; sums_a_product(loop, i) && slot < body->nodes[id].n_inputs; slot++)
            value_push(body->ctx, &outputs, NODE_VALUE(body->nodes[id].inputs[slot]));
        if (id != NO_NODE && !sums_a_product(loop, i))
            value_push(body->ctx, &outputs, NODE_VALUE(id));
    }
    graph_finish(r.to, outputs);
    Graph *step = graph_filter(r.to, graph_live_nodes(arena, r.to));
    int64_t peak = memory_timeline(arena, step, NULL, model).peak_bytes;
    graph_free(step);
    graph_free(r.to);
    return peak;
}

int64_t chunked_scratch(Arena *arena, const Graph *g, NodeId id, MemoryModel model) {
    Chunked loop;
    if (!chunked_decode(g, id, &loop))
        return 0;
    double rows = (double)dim_hint(g->ctx, sizes_product(g, &g->nodes[id], loop.rows));
    double share = fmin(1, (double)loop.chunk_rows / fmax(1, rows));
    int64_t chunk = (int64_t)(share * fmin((double)body_peak(arena, &loop, model), 0x1p62));
    int64_t narrow_sums = 0; // they are kept in float32, and only made once the chunks are gone
    for (uint32_t i = 0; i < graph_n_outputs(loop.body); i++) {
        NodeId output = graph_output_node(loop.body, i);
        const Type *type = output == NO_NODE ? NULL : loop.body->nodes[output].type;
        if (!type || !type_is_tensor(type) || loop.joins[i].kind != VALUE_STRING)
            continue;
        int64_t bytes = type_bytes_hint(g->ctx, type);
        bool narrow = type->dtype->kind == DTYPE_FLOAT && type->dtype->bytes == 2;
        bool on_gpu = type->device && text_starts(type->device, "cuda");
        if (model != MEMORY_INDUCTOR || !sums_a_product(&loop, i) || (narrow && !on_gpu))
            chunk = sat_add(chunk, bytes); // the chunk's part, before it is added
        narrow_sums = sat_add(narrow_sums, narrow ? bytes : 0);
    }
    return sat_add(max_i64(0, chunk - narrow_sums), sat_mul(2, narrow_sums));
}
