// dce: removes the nodes that nothing needs.
//
//     y = sin(x)              y = sin(x)
//     z = cos(x)       ->     return y
//     return y
//
// It leaves inputs, writes, effects, collectives, ops that it does not know, and random draws: an
// unused draw still moves the generator for the next.
#include "passes/dce.h"

#include "analysis/live.h"
#include "ir/rewrite.h"
#include "passes/pass.h"

bool *dce_keep(Arena *arena, const Graph *g, bool *removed) {
    bool *keep = graph_live_nodes(arena, g);
    for (NodeId n = g->count; n-- > 0;) {
        const Node *node = &g->nodes[n];
        if (!keep[n] && rewrite_allowed(g, n, "remove dead node")) {
            remark(g, n, VERDICT_REMOVED, type_bytes_hint(g->ctx, node->type), NO_NODE,
                   "nothing uses it");
            *removed = true;
            continue;
        }
        keep[n] = true;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            keep[node->inputs[slot]] = true;
    }
    return keep;
}

static Status rewrite(const Graph *g, Arena *scratch, const Graph **result) {
    bool removed = false;
    const bool *keep = dce_keep(scratch, g, &removed);
    if (removed)
        *result = graph_filter(g, keep);
    return STATUS_OK;
}

const Pass pass_dce = {"dce", "remove nodes that nothing needs", .rewrite = rewrite};
