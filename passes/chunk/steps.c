#include "passes/chunk/steps.h"

#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

enum { SHRINKING = 4, FEWEST_CHUNK_ROWS = 2, TRIFLE = 20 };

#define LAUNCH_SECONDS 100e-6 // of one chunk's kernels, from Python
#define EXPOSED 0.5           // of the sums' traffic, which a matmul makes only at its end

// Each chunk reads the weights again, and reads and writes their gradients in float32. Most of that
// and the launches hide behind the matmuls, as long as the chunks are large.
static double overhead(const ChunkSteps *s, const Region *region, int64_t chunk_rows) {
    const Graph *g = s->regions.graph;
    double bytes = 0, sums = 0, launches = 0, matmuls = 0;
    for (const RegionLoop *loop = region->loops; loop < region->loops + 2; loop++) {
        launches += loop->results.count ? LAUNCH_SECONDS : 0;
        for (uint32_t i = 0; i < loop->body.count; i++) {
            const Node *node = &g->nodes[loop->body.items[i]];
            const Placement *p = &region_node(region, loop->body.items[i])->placement;
            if (p->join)
                sums += 8 * (double)dim_hint(g->ctx, type_numel(g->ctx, node->type));
            if (!op_is_matmul(node->op))
                continue;
            matmuls += cost_seconds(s->costs, g, loop->body.items[i]);
            for (uint32_t slot = 0; slot < node->n_inputs; slot++)
                if (p->operands[slot].split == SPLIT_NONE)
                    bytes += (double)type_bytes_hint(g->ctx, g->nodes[node->inputs[slot]].type);
        }
    }
    double chunks = ceil((double)dim_hint(g->ctx, region->rows) / (double)chunk_rows);
    double per_byte = chunks / s->costs->device.bandwidth;
    double hidden = chunks * launches + (bytes + (1 - EXPOSED) * sums) * per_byte;
    return hypot(matmuls, hidden) - matmuls + EXPOSED * sums * per_byte;
}

// The power of two from which halving the chunks would cost more time than their memory is worth.
// Of `alike` such regions, each takes that time, and only one holds memory at once.
static int64_t balanced_rows(const ChunkSteps *s, const Region *region, uint32_t alike) {
    int64_t total = dim_hint(s->regions.graph->ctx, region->rows), rows = FEWEST_CHUNK_ROWS;
    while (rows <= total / SHRINKING / 2)
        rows *= 2;
    double row_seconds = s->byte_seconds * (double)region->bytes / (double)max_i64(1, total);
    while (rows > FEWEST_CHUNK_ROWS &&
           alike * (overhead(s, region, rows / 2) - overhead(s, region, rows)) <
               row_seconds * (double)rows / 2)
        rows /= 2;
    return rows;
}

static void add_cost(ChunkSteps *s, const Region *region, int64_t chunk_rows) {
    const Graph *g = s->regions.graph;
    s->seconds += overhead(s, region, chunk_rows);
    for (uint32_t i = 0; i < region->loops[1].body.count; i++) {
        NodeId id = region->loops[1].body.items[i];
        if (op_is_matmul(g->nodes[id].op) && loop_has(&region->loops[0], id)) {
            s->flops = sat_add(s->flops, cost_flops(s->costs, g, id));
            s->seconds += cost_seconds(s->costs, g, id);
        }
    }
}

static bool is_about(const Region *region, int64_t bytes) {
    return !region->refusal && region->bytes > bytes / 2 && region->bytes / 2 < bytes;
}

ChunkSteps chunk_steps_begin(Arena *arena, const Graph *g, const CostModel *costs,
                             double byte_seconds) {
    Regions regions = regions_find(arena, g);
    return (ChunkSteps){arena, costs, byte_seconds, regions,
                        NEW(arena, int64_t, regions.list.count)};
}

bool chunk_steps_next(ChunkSteps *s, const Graph *body, int64_t peak) {
    const Graph *g = s->regions.graph;
    const Region *regions = s->regions.list.items;
    int64_t bytes = 0; // regions of about this size change
    for (uint32_t i = 0; body && i < s->regions.list.count; i++) {
        int64_t row_bytes = regions[i].bytes / max_i64(1, dim_hint(g->ctx, regions[i].rows));
        if (sat_mul(row_bytes, s->chunk_rows[i]) > peak / TRIFLE &&
            graph_find(body, g->nodes[regions[i].matmul].name) != NO_NODE)
            bytes = regions[i].bytes;
    }
    bool shrinks = bytes > 0;
    for (uint32_t i = 0; !shrinks && i < s->regions.list.count; i++)
        if (!regions[i].refusal && !s->chunk_rows[i])
            bytes = max_i64(bytes, regions[i].bytes);
    uint32_t alike = 0;
    for (uint32_t i = 0; i < s->regions.list.count; i++)
        alike += is_about(&regions[i], bytes);
    s->before = shrinks ? NEW_COPY(s->arena, int64_t, s->chunk_rows, s->regions.list.count) : NULL;
    bool changed = false;
    s->flops = 0;
    s->seconds = 0;
    for (uint32_t i = 0; i < s->regions.list.count; i++) {
        int64_t before = s->chunk_rows[i];
        if (is_about(&regions[i], bytes) && shrinks && before)
            s->chunk_rows[i] = max_i64(FEWEST_CHUNK_ROWS, before / (s->has_shrunk ? SHRINKING : 2));
        else if (is_about(&regions[i], bytes) && !shrinks && !before)
            s->chunk_rows[i] = balanced_rows(s, &regions[i], alike);
        changed |= s->chunk_rows[i] != before;
        if (s->chunk_rows[i])
            add_cost(s, &regions[i], s->chunk_rows[i]);
    }
    s->has_shrunk |= shrinks;
    return changed;
}

const char *chunk_steps_text(const ChunkSteps *s) {
    Buf text = {.arena = s->arena};
    for (uint32_t i = 0, end = 0; i < s->regions.list.count; i = end) {
        while (end < s->regions.list.count && s->chunk_rows[end] == s->chunk_rows[i])
            end++;
        buf_printf(&text, "%s%lld", i ? "," : "", (long long)s->chunk_rows[i]);
        if (end - i > 1)
            buf_printf(&text, "*%u", end - i);
    }
    return buf_text(&text);
}

bool chunk_steps_go_to(ChunkSteps *s, const char *text) {
    uint32_t count = 0;
    for (char *end; *text; text = end + (*end == ',')) {
        long long rows = strtoll(text, &end, 10);
        long long times = *end == '*' ? strtoll(end + 1, &end, 10) : 1;
        if (end == text || rows < 0 || times < 1 || times > s->regions.list.count - count)
            return false;
        for (; times--; count++) {
            const Region *region = &s->regions.list.items[count];
            if (rows && region->refusal)
                return false;
            s->chunk_rows[count] = rows;
            if (rows)
                add_cost(s, region, rows);
        }
    }
    return count == s->regions.list.count;
}

bool chunk_steps_unshrink(ChunkSteps *s) {
    if (s->before)
        s->chunk_rows = s->before;
    return s->before != NULL;
}
