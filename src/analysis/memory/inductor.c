// Lives under Inductor. A cheap value that only fusible ops read is computed inside their kernels.
#include "analysis/memory/lives.h"

static bool fuses(const Op *op) {
    return op_has(op, OP_FUSIBLE | OP_POINTWISE | OP_REDUCTION | OP_IS_VIEW) ||
           op->code == OP_GETITEM || op->code == OP_CAT;
}

Life *inductor_lives(Arena *arena, const StorageMap *map) {
    const Graph *g = map->graph;
    Life *lives = eager_lives(arena, map);
    uint32_t *barriers = NEW_RAW(arena, uint32_t, g->count); // unfusible nodes so far
    for (NodeId n = 0; n < g->count; n++)
        barriers[n] = (n ? barriers[n - 1] : 0) + !fuses(g->nodes[n].op);
    for (StorageId s = 0; s < map->count; s++)
        lives[s].exists = !fuses(g->nodes[lives[s].first].op) ||
                          barriers[lives[s].first] != barriers[lives[s].last];
    return lives;
}
