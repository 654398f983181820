#include "analysis/live.h"

#include "ir/effects.h"

bool *graph_live_nodes(Arena *arena, const Graph *g) {
    bool *live = NEW(arena, bool, g->count);
    for (NodeId n = g->count; n-- > 0;) {
        const Node *node = &g->nodes[n];
        // A node that binds a data-dependent symbol defines the sizes of others without being
        // their operand.
        live[n] = live[n] || n < g->n_inputs || n + 1 == g->count || node->detail->n_binds ||
                  node_has_effect(g, n) || node_is_random(g, n);
        for (uint32_t slot = 0; live[n] && slot < node->n_inputs; slot++)
            live[node->inputs[slot]] = true;
    }
    return live;
}

bool *graph_used_whole(Arena *arena, const Graph *g) {
    bool *whole = NEW(arena, bool, g->count);
    for (NodeId id = g->n_inputs; id < g->count; id++)
        for (uint32_t slot = 0; slot < g->nodes[id].n_inputs; slot++)
            whole[g->nodes[id].inputs[slot]] |= g->nodes[id].op->code != OP_GETITEM;
    return whole;
}
