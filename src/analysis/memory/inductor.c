// Lives under Inductor. A cheap value that only fusible ops read is computed inside their kernels.
#include "analysis/memory/fusion.h"
#include "analysis/memory/lives.h"

bool node_fuses(const Graph *g, NodeId id) {
    const Op *op = g->nodes[id].op;
    return op_has(op, OP_FUSIBLE | OP_POINTWISE | OP_REDUCTION | OP_IS_VIEW) ||
           op->code == OP_GETITEM || op->code == OP_CAT;
}

Life *inductor_lives(Arena *arena, const StorageMap *map) {
    const Graph *g = map->graph;
    Life *lives = eager_lives(arena, map);
    uint32_t *barriers = NEW_RAW(arena, uint32_t, g->count); // unfusible nodes so far
    for (NodeId n = 0; n < g->count; n++)
        barriers[n] = (n ? barriers[n - 1] : 0) + !node_fuses(g, n);
    for (StorageId s = 0; s < map->count; s++)
        lives[s].exists =
            !node_fuses(g, lives[s].first) || barriers[lives[s].first] != barriers[lives[s].last];
    return lives;
}
