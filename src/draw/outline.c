#include "draw/outline.h"

enum {
    NEAR_LINES = 12,        // most functions are called `forward`, so distance tells them apart
    NEAR_HELPER_LINES = 40, // a helper and the helpers that it calls
    NEAR_NODES = 200,
};

size_t module_common_length(const char *a, size_t a_length, const char *b) {
    size_t common = 0;
    for (size_t i = 0;; i++) {
        if ((i == a_length || a[i] == '.') && (!b[i] || b[i] == '.'))
            common = i;
        if (i == a_length || a[i] != b[i])
            return common;
    }
}

static uint8_t module_gap(const char *a, const char *b) {
    size_t common = module_common_length(a, strlen(a), b);
    uint32_t depth = common > 0;
    for (size_t i = 0; i < common; i++)
        depth += a[i] == '.';
    return (uint8_t)(GAP_WIDEST - (depth < MOST_MODULE_DEPTH ? depth : MOST_MODULE_DEPTH));
}

static uint8_t source_gap(const Source *a, const Source *b) {
    if (!a || !b || (a->file == b->file && a->line == b->line))
        return GAP_NONE;
    uint32_t distance = a->line > b->line ? a->line - b->line : b->line - a->line;
    bool helpers = !text_is(a->function, "forward") && !text_is(b->function, "forward");
    bool near = helpers ? a->function == b->function || distance <= NEAR_HELPER_LINES
                        : a->function == b->function && distance <= NEAR_LINES;
    return a->file == b->file && near ? GAP_LINE : GAP_WIDEST;
}

// A node without a source line stays with the node before it.
static void measure_gaps(Outline *o) {
    const Graph *g = o->graph;
    const Node *last = NULL;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (!node->source && !node->module)
            continue;
        o->has_modules |= node->module && *node->module;
        o->has_sources |= node->source != NULL;
        uint8_t lines = last ? source_gap(last->source, node->source) : GAP_NONE;
        // Sums of gradients have a line but no module.
        if (last && !lines && !node->module && (!node->source || node->source->backward))
            continue;
        if (last && last->module != node->module)
            o->gap[n] =
                module_gap(last->module ? last->module : "", node->module ? node->module : "");
        else
            o->gap[n] = node->module && lines ? GAP_LINE : lines;
        last = node;
    }
}

static void count_crossings(Arena *arena, Outline *o) {
    const Graph *g = o->graph;
    NodeId *last_near_use = NEW(arena, NodeId, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            if (n - g->nodes[n].inputs[slot] <= NEAR_NODES)
                last_near_use[g->nodes[n].inputs[slot]] = n;
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        if (last_near_use[n]) {
            o->crossing[n + 1]++;
            o->crossing[last_near_use[n] + 1]--;
        }
    }
    for (NodeId n = 1; n < g->count; n++)
        o->crossing[n] += o->crossing[n - 1];
}

Outline outline_build(Arena *arena, const Graph *g) {
    Outline o = {.graph = g,
                 .repeat_of = node_table(arena, g->count),
                 .repetition = NEW(arena, uint32_t, g->count),
                 .twin = node_table(arena, g->count),
                 .gap = NEW(arena, uint8_t, g->count),
                 .crossing = NEW(arena, uint32_t, g->count)};
    measure_gaps(&o);
    count_crossings(arena, &o);
    return o;
}

static bool starts_stretch(const Outline *o, NodeId n) {
    return o->repeat_of[n] != o->repeat_of[n - 1] || o->repetition[n] != o->repetition[n - 1];
}

NodeId *outline_by_gap(Arena *arena, const Outline *o, uint32_t gap, bool in_repeats) {
    NodeId *group = NEW(arena, NodeId, o->graph->count);
    for (NodeId n = 1; n < o->graph->count; n++)
        group[n] =
            n <= o->graph->n_inputs || o->gap[n] > gap || (in_repeats && starts_stretch(o, n))
                ? n
                : group[n - 1];
    return group;
}

static NodeId group_end(const Outline *o, NodeId start, uint32_t size, bool in_repeats) {
    NodeId best = NO_NODE;
    for (NodeId n = start + 1; n - start <= size + size / 2; n++) {
        if (n == o->graph->count || (in_repeats && starts_stretch(o, n)))
            return n;
        if (n - start > size / 2 &&
            (best == NO_NODE || o->gap[n] > o->gap[best] ||
             (o->gap[n] == o->gap[best] && o->crossing[n] <= o->crossing[best])))
            best = n;
    }
    return best;
}

NodeId *outline_by_size(Arena *arena, const Outline *o, uint32_t size, bool in_repeats) {
    NodeId *group = NEW(arena, NodeId, o->graph->count);
    for (NodeId n = o->graph->n_inputs; n < o->graph->count;)
        for (NodeId start = n, end = group_end(o, n, size, in_repeats); n < end; n++)
            group[n] = start;
    return group;
}
